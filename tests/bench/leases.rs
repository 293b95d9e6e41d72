//! Leases against `git worktree add` and `remove`.

use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use crate::contenders::{Contender, Mounted};
use crate::report::median;
use crate::run;
use crate::work::{git, timed};

const BURST: usize = 8;
const PACKAGES: usize = 1000;
const FILES_PER_PACKAGE: usize = 30;

struct Race<'a> {
    mounted: &'a Mounted,
    /// Each row's times, for git and for us.
    rows: Vec<(&'static str, Vec<[Duration; 2]>)>,
}

impl Race<'_> {
    fn record(&mut self, row: &'static str, times: [Duration; 2]) {
        match self.rows.iter_mut().find(|(name, _)| *name == row) {
            Some((_, samples)) => samples.push(times),
            None => self.rows.push((row, vec![times])),
        }
    }

    fn lease(&self, action: &str, slug: &str) -> serde_json::Value {
        let answer = run(self
            .mounted
            .dsh_vfs()
            .args(["worktree", action, slug, "--root", "corpus", "--json"]));
        let answer: serde_json::Value = serde_json::from_slice(&answer).unwrap();
        assert_ne!(answer["kept"], true, "{answer}");
        answer
    }

    fn git_add(&self, name: &str) {
        let place = self.mounted.scratch.join(name);
        run(git(&self.mounted.backing).args(["worktree", "add", "--quiet", "--detach"]).arg(place));
    }

    fn git_remove(&self, name: &str) {
        run(git(&self.mounted.backing)
            .args(["worktree", "remove"])
            .arg(self.mounted.scratch.join(name)));
    }

    /// Waits until the daemon and its children have used no processor time for a while, and until
    /// the disk has taken everything in.
    fn rest(&self) {
        let status: serde_json::Value =
            serde_json::from_slice(&run(self.mounted.dsh_vfs().args(["status", "--json"])))
                .unwrap();
        let activity = || {
            let tasks = fs::read_dir(format!("/proc/{}/task", status["pid"])).unwrap().flatten();
            let children: String = tasks
                .filter_map(|task| fs::read_to_string(task.path().join("children")).ok())
                .collect();
            let stat = fs::read_to_string(format!("/proc/{}/stat", status["pid"])).unwrap();
            (children, stat.split(' ').skip(13).take(4).collect::<String>())
        };
        loop {
            let before = activity();
            thread::sleep(Duration::from_millis(1500));
            if before.0.is_empty() && before == activity() {
                return drop(run(&mut Command::new("sync")));
            }
        }
    }

    /// Times git and then us, each on a machine at rest.
    fn both(&mut self, row: &'static str, gits: impl FnOnce(&Self), ours: impl FnOnce(&Self)) {
        self.rest();
        let git_time = timed(|| gits(self)).0;
        self.rest();
        let our_time = timed(|| ours(self)).0;
        self.record(row, [git_time, our_time]);
    }

    fn create(&mut self, row: &'static str, checkout: &str) {
        self.both(
            row,
            |race| race.git_add("one"),
            |race| assert_eq!(race.lease("create", "one")["checkout"], checkout),
        );
        let files = |folder: &Path| {
            run(Command::new("sh")
                .args(["-c", "find . -type f -printf '%p %m %s\\n' | grep -v '^./.git ' | sort"])
                .current_dir(folder))
        };
        assert!(
            files(&self.mounted.scratch.join("one"))
                == files(&self.mounted.backing.join(".dsh/worktrees/one"))
        );
        self.both(
            "release",
            |race| race.git_remove("one"),
            |race| drop(race.lease("release", "one")),
        );
    }

    fn drop_stock(&self) {
        self.rest();
        for name in ["spares", "dependencies"] {
            _ = fs::remove_dir_all(self.mounted.backing.join(".git/dsh-vfs").join(name));
        }
    }

    fn round(&mut self) {
        self.drop_stock();
        self.create("create, with no spare", "fresh");
        self.create("create", "spare");
        fs::write(
            self.mounted.backing.join("one-more-commit"),
            format!("{:?}", std::time::Instant::now()),
        )
        .unwrap();
        for step in ["add one-more-commit", "commit --message more"] {
            run(git(&self.mounted.backing).args(step.split(' ')));
        }
        self.create("create, after a commit", "spare");

        let names: Vec<_> = (0..BURST).map(|number| format!("burst-{number}")).collect();
        let at_once = |job: &(dyn Fn(&str) + Sync)| {
            thread::scope(|scope| names.iter().for_each(|name| drop(scope.spawn(|| job(name)))))
        };
        self.both(
            "create 8 at once",
            |race| at_once(&|name| race.git_add(name)),
            |race| at_once(&|name| drop(race.lease("create", name))),
        );
        at_once(&|name| {
            self.git_remove(name);
            self.lease("release", name);
        });
    }

    /// Git has no such step, so its side is `git worktree add` and `cp -a`.
    fn round_with_dependencies(&mut self) {
        let modules = self.mounted.backing.join("node_modules");
        self.rest();
        _ = fs::remove_dir_all(self.mounted.backing.join(".git/dsh-vfs/dependencies"));
        for row in [
            "create with 30,000 dependency files, none ready",
            "create with 30,000 dependency files",
        ] {
            let with_copy = |race: &Self| {
                race.git_add("one");
                run(Command::new("cp")
                    .arg("-a")
                    .arg(&modules)
                    .arg(race.mounted.scratch.join("one")));
            };
            self.both(row, with_copy, |race| drop(race.lease("create", "one")));
            assert_eq!(
                fs::read_dir(self.mounted.backing.join(".dsh/worktrees/one/node_modules"))
                    .unwrap()
                    .count(),
                PACKAGES
            );
            self.git_remove("one");
            self.lease("release", "one");
        }
    }
}

fn install_packages(top: &Path) {
    fs::write(top.join(".git/info/exclude"), "node_modules/\n").unwrap();
    for number in 0..PACKAGES * FILES_PER_PACKAGE {
        let folder =
            top.join(format!("node_modules/p{}/lib{}", number / FILES_PER_PACKAGE, number % 3));
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join(format!("{number}.js")), vec![b';'; 200 + number % 50 * 200])
            .unwrap();
    }
}

pub fn compare(backing: &Path, scratch: &Path, rounds: usize) {
    let mounted = Mounted::new(Contender::Ours, backing, scratch);
    let mut race = Race { mounted: &mounted, rows: Vec::new() };
    (0..rounds).for_each(|_| race.round());
    install_packages(backing);
    (0..rounds).for_each(|_| race.round_with_dependencies());
    race.rest();

    println!("\n| ms | git | dsh-vfs | git ÷ dsh-vfs |\n|---|--:|--:|--:|");
    for (row, samples) in &race.rows {
        let [gits, ours] = [0, 1].map(|side| {
            median(samples.iter().map(|times| times[side])).unwrap().as_secs_f64() * 1e3
        });
        println!("| {row} | {gits:.0} | {ours:.0} | {:.1} |", gits / ours);
    }
}

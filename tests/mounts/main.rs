//! Tests against real mounts. Names that start with a report's number, such as `f13`, check a
//! fault that was reported against a similar tool, whose address is beside the test.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod agents;
mod conflicts;
mod daemon;
mod foreign;
mod freshness;
mod github;
mod limits;
mod locks;
mod mirror;
mod model;
mod oversized;
mod page;
mod processes;
mod roots;
mod saves;
mod setup;
#[path = "../support/mod.rs"]
mod support;
mod tools;
mod trust;
mod work;
mod worktrees;

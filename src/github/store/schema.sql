-- `repo` is owner/name in lower case, and times are Unix milliseconds.
-- `seen` is when GitHub last gave the row.
PRAGMA auto_vacuum = INCREMENTAL;
BEGIN;

CREATE TABLE items (
  repo TEXT, number INTEGER, is_pull INTEGER, is_open INTEGER, created INTEGER, updated INTEGER,
  comments INTEGER, -- how many GitHub says it has
  is_listed INTEGER,
  is_counted INTEGER, -- its own list of comments was fetched since it last changed
  checked INTEGER, -- when it was fetched by name, or 0 if it has changed since
  seen INTEGER, json TEXT,
  UNIQUE (repo, number)
);
CREATE INDEX listed ON items (repo, is_listed, is_open, updated, is_pull, number, comments, is_counted);

CREATE TABLE comments (
  repo TEXT, is_review INTEGER, number INTEGER, id INTEGER, updated INTEGER, seen INTEGER, json TEXT,
  UNIQUE (repo, is_review, number, id)
);

CREATE TABLE records (
  repo TEXT, number INTEGER, name TEXT, seen INTEGER, json TEXT,
  UNIQUE (repo, number, name)
);

CREATE TABLE diffs (
  repo TEXT, number INTEGER, seen INTEGER, json TEXT, text BLOB,
  UNIQUE (repo, number)
);

PRAGMA user_version = 1;
COMMIT;

//! pt-archiver's options, and what becomes of each.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Treatment {
    Translated,
    /// With the reason.
    Dropped(&'static str),
}

pub struct Known {
    pub name: &'static str,
    pub takes_value: bool,
    pub fate: Treatment,
}

use Treatment::{Dropped, Translated};

const BATCHES: Treatment = Dropped("every batch is one transaction of range statements");
const ASCENDS: Treatment = Dropped("the key is always walked in order, in bounded ranges");
const LOCKS: Treatment =
    Dropped("rows are always locked and checked again before they are deleted");
const PRIORITY: Treatment =
    Dropped("it affects only tables without transactions, which are refused");
const CHARSETS: Treatment = Dropped("values are kept exactly, in any character set");
const CONFLICTS: Treatment =
    Dropped("a destination's row is never overwritten; on a conflict the source row stays");
const REPORTS: Treatment = Dropped("every run shows its progress and ends with a summary");
const COLUMNS: Treatment = Dropped("whole rows are archived, so that they can be restored");
const UPKEEP: Treatment = Dropped("Ebbtide never analyzes or rebuilds a table");
const STOPS: Treatment = Dropped("use `ebbtide pause`, or SIGTERM");
const NO_JOB: Treatment = Dropped("it does not concern the job");

/// A final `=` marks an option that takes a value. Those that `--no` negates are listed both ways.
#[rustfmt::skip]
const OPTIONS: [(&str, Treatment); 28] = [
    ("source= dest= where= file= purge no-delete limit= max-lag= sleep= output-format=", Translated),
    ("check-slave-lag= check-replica-lag= slave-user= slave-password=", Translated),
    ("replica-user= replica-password= safe-auto-increment no-safe-auto-increment", Translated),
    ("host= port= user= password= socket= database= ask-pass", Translated),
    ("bulk-delete bulk-insert bulk-delete-limit no-bulk-delete-limit commit-each txn-size=", BATCHES),
    ("ascend-first no-ascend", ASCENDS),
    ("for-update share-lock", LOCKS),
    ("delayed-insert high-priority-select low-priority-delete low-priority-insert quick-delete", PRIORITY),
    ("charset= check-charset no-check-charset", CHARSETS),
    ("ignore replace", CONFLICTS),
    ("progress= statistics why-quit quiet", REPORTS),
    ("columns= primary-key-only", COLUMNS),
    ("analyze= optimize= local", UPKEEP),
    ("sentinel= stop", STOPS),
    ("help version version-check no-version-check", NO_JOB),
    ("check-columns no-check-columns", Dropped("columns are always matched by name, and checked")),
    ("buffer header", Dropped("files carry their column names, and are durable before any delete")),
    ("check-interval= channel=", Dropped("lag is read several times a second, from log positions")),
    ("sleep-coef=", Dropped("the throttle sets the pace; max_rows_per_second adds a ceiling")),
    ("max-flow-ctl=", Dropped("give the throttle a `probe` that reads flow control")),
    ("retries=", Dropped("passing errors are retried, with backoff")),
    ("pid=", Dropped("a lock in the database keeps a second runner out")),
    ("run-time=", Dropped("use `ebbtide run --for DURATION`")),
    ("dry-run", Dropped("use `ebbtide plan`; `ebbtide run` does the job for real")),
    ("set-vars=", Dropped("Ebbtide sets its own session variables")),
    ("skip-foreign-key-checks", Dropped("rows that are still referenced stay; see `children`")),
    ("config=", Dropped("the file was not read; add its options to the command line")),
    ("plugin=", Dropped("there are no plugins; say with `where` and `children` what it did")),
];

const SHORT: [(char, &str); 9] = [
    ('A', "charset"),
    ('c', "columns"),
    ('D', "database"),
    ('h', "host"),
    ('p', "password"),
    ('P', "port"),
    ('q', "quiet"),
    ('S', "socket"),
    ('u', "user"),
];

fn all() -> impl Iterator<Item = Known> {
    OPTIONS.into_iter().flat_map(|(names, fate)| {
        names.split(' ').map(move |name| Known {
            name: name.trim_end_matches('='),
            takes_value: name.ends_with('='),
            fate,
        })
    })
}

/// As Perl's Getopt reads a name: in full, with `no` for `no-`, or by any start that only it has.
pub fn long(name: &str) -> Option<Known> {
    let negated = name.strip_prefix("no").map(|rest| format!("no-{rest}"));
    all().find(|known| known.name == name || Some(known.name) == negated.as_deref()).or_else(|| {
        let mut starting = all().filter(|known| known.name.starts_with(name));
        starting.next().filter(|_| starting.next().is_none())
    })
}

pub fn short(letter: char) -> Option<Known> {
    long(SHORT.iter().find(|(short, _)| *short == letter)?.1)
}

//! What is done with an archive: verify, restore, find, hold, erase, expire, report.

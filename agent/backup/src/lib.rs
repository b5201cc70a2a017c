//! Backup formats, folding and retention.

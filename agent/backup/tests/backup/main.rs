//! berth-backup through its public interface, on its samples and against real etcd.

#![cfg(test)]

mod catalog;
mod etcd;
mod foreign;
mod formats;
mod fuzz;
mod histories;
mod imports;
mod restores;
mod retention;
mod support;
mod switches;

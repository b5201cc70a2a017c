//! The model against what AWS documents, above all where a kinder fake would let broken claim logic pass.

mod addresses;
mod alarms;
mod gate;
mod groups;
mod iam;
mod instances;
mod names;
mod objects;
mod random;
mod volumes;
mod world;

//! Real processes under load and faults, judged from outside. docs/reliability.md lists the variables of the long form.

mod audit;
mod cluster;
mod faults;
mod full;
mod load;
mod postgres;

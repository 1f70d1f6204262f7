//! The server through its gRPC API, with the test in the worker's place.

mod access;
mod banks;
mod durability;
mod enrolment;
mod graphs;
mod leases;
mod permissions;
mod replicas;
mod runs;
mod secrets;
mod stand_in;
mod tenant;
mod verify_loop;

//! Tests with programs that we did not write. A missing one fails its test.

mod drivers;
mod grpc;
mod monitoring;
mod secured;
mod tools;

use minikafka_tests::{Shape, processes::*};
use std::process::Command;

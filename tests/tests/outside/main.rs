//! Tests with programs that we did not write. A missing one fails its test.

mod grpc;

use minikafka_tests::{Shape, processes::*};
use std::process::Command;

//! Holds no code, only a dependency list.
//!
//! Cargo compiles aws-sdk-ec2 again, for over ten minutes, whenever a feature of any crate beneath
//! it changes. The relay's dependencies turn on a few such features. Turning them on here too lets
//! `cargo build -p NAME`, `cargo lambda watch` and `cargo install` share the workspace's one build.

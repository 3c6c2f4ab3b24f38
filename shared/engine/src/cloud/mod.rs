//! EC2, ELB and Auto Scaling: a [`Reader`] that fills in what planners need, and a [`Writer`] that
//! carries out what they decide.

mod application;
mod bound_groups;
mod classic;
mod details;
mod hosts;
mod meaning;
mod reader;
mod searches;
mod tags;
mod writer;
mod zones;

pub(crate) use self::reader::Reader;
pub(crate) use self::writer::{Failures, Run, Writer};
pub(crate) use self::zones::Survey;

//! Reduces every SDK error to its code, its message, and whether the call may have been applied.

use std::error::Error;

use aws_sdk_ec2::error::{BuildError, ProvideErrorMetadata, SdkError};
use elbow_core::base::message::printable;
use elbow_engine::world::{ApiError, Reply};

pub trait Faulty<T> {
    fn or_fault(self) -> Reply<T>;
}

impl<T, E: ProvideErrorMetadata + Error + 'static> Faulty<T> for Result<T, SdkError<E>> {
    fn or_fault(self) -> Reply<T> {
        self.map_err(|error| {
            let refused = error
                .raw_response()
                .is_some_and(|response| response.status().is_client_error());
            let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
            let mut fault = ApiError {
                code: error.code().unwrap_or("NoAnswer").into(),
                message: error.message().map_or_else(
                    || {
                        causes
                            .map(ToString::to_string)
                            .collect::<Vec<_>>()
                            .join(": ")
                    },
                    Into::into,
                ),
                uncertain: !refused && !matches!(error, SdkError::ConstructionFailure(_)),
            };
            fault.message = printable(&fault.message); // AWS quotes users' text back.
            fault.uncertain &= !fault.is_throttling(); // EC2 throttles with HTTP 503.
            fault
        })
    }
}

impl<T> Faulty<T> for Result<T, BuildError> {
    fn or_fault(self) -> Reply<T> {
        self.map_err(|error| ApiError {
            code: "InvalidRequest".into(),
            message: error.to_string(),
            uncertain: false,
        })
    }
}

/// Sends a request whose answer holds nothing of use. Boxed, because a function with many such
/// calls would otherwise keep room for all their futures on its stack.
macro_rules! send {
    ($request:expr) => {
        $crate::Faulty::or_fault(Box::pin($request.send()).await)
            .map(|_| elbow_engine::world::Created::default())
    };
}
pub(crate) use send;

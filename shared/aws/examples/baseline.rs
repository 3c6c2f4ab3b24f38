//! An empty function that builds the same clients as elbow's. `make bench` compares start times with it.

use std::hint::black_box;

use lambda_runtime::{Error, LambdaEvent, service_fn};
use serde_json::Value;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let config = elbow_aws::loader().load().await;
    let _clients = black_box((
        aws_sdk_autoscaling::Client::new(&config),
        aws_sdk_dynamodb::Client::new(&config),
        aws_sdk_ec2::Client::new(&config),
        aws_sdk_elasticloadbalancing::Client::new(&config),
        aws_sdk_elasticloadbalancingv2::Client::new(&config),
        aws_sdk_eventbridge::Client::new(&config),
        aws_sdk_sqs::Client::new(&config),
    ));
    lambda_runtime::run(service_fn(async |_: LambdaEvent<Value>| {
        Ok::<_, Error>(Value::Null)
    }))
    .await
}

//! Keeps each Service's load balancer as the Service asks.

fn main() -> std::process::ExitCode {
    elbow_aws::lambda::main(elbow_aws::Function::ServiceChanged)
}

//! Keeps the API server's load balancer as its kops manifest asks.

fn main() -> std::process::ExitCode {
    elbow_aws::lambda::main(elbow_aws::Function::ApiLoadBalancer)
}

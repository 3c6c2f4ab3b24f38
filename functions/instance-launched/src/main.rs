//! Keeps the targets of Services' load balancers in step with Nodes and instances.

fn main() -> std::process::ExitCode {
    elbow_aws::lambda::main(elbow_aws::Function::InstanceLaunched)
}

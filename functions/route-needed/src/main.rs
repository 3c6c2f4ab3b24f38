//! Keeps a VPC route to each Node's pod range.

fn main() -> std::process::ExitCode {
    elbow_aws::lambda::main(elbow_aws::Function::RouteNeeded)
}

//! Keeps the Application Load Balancers of Ingresses.

fn main() -> std::process::ExitCode {
    elbow_aws::lambda::main(elbow_aws::Function::IngressChanged)
}

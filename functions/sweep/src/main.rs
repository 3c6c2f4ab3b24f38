//! Takes the relay's snapshots, and has the other functions repair drift.

fn main() -> std::process::ExitCode {
    elbow_aws::lambda::main(elbow_aws::Function::Sweep)
}

//! `elbow forget`: lets go of a load balancer, and leaves it in AWS as it is.

use std::process::ExitCode;

use anyhow::bail;
use elbow_core::base::message::listed;
use elbow_core::input::subject::Key;
use serde_json::json;

use super::status::is_over;
use crate::screen::{PLAIN, Screen, paint};
use crate::site::Site;

pub async fn run(site: &Site, name: &str, yes: bool, screen: &Screen) -> anyhow::Result<ExitCode> {
    let engine = site.deployed()?;
    let rows = engine.status().await?.balancers;
    let mut called = Vec::from_iter(rows.iter().filter(|row| row.is_called(name)));
    if !called.iter().all(|row| is_over(row)) {
        called.retain(|row| !is_over(row));
    }
    let keys = Vec::from_iter(called.iter().map(|row| &row.key));
    let key = match keys.as_slice() {
        [key] => key,
        [] => bail!(
            "elbow knows no {name}; it knows {}",
            listed(rows.iter().map(|row| &row.name))
        ),
        keys => bail!(
            "several Services have been called {name}; name one of {}",
            listed(keys)
        ),
    };
    screen.say(&paint(
        PLAIN,
        format_args!(
            "This drops all that elbow has stored about {name}. Nothing in EC2 or ELB changes."
        ),
    ));
    screen.say(match Key::parse(key) {
        Some(Key::Api) => {
            "Its targets will no longer follow the control plane, until kops keeps it or you run \
             `elbow apply`."
        }
        Some(Key::Binding(_)) => {
            "Its targets and its rules stay in AWS. If the binding is still in the cluster, elbow \
             takes it on again at the next listing."
        }
        Some(Key::Ingress(_)) => {
            "If the relay still lists the Ingress, elbow adopts its rules again. If not, the other \
             members of its group remove them, and its target groups become orphans."
        }
        Some(Key::Service(_)) => {
            "If the relay still lists the Service, elbow adopts its load balancer again. If not, \
             that becomes an orphan."
        }
        None => "The next event about it is recorded afresh.",
    });
    screen.confirm(yes, "forget")?;
    engine.forget(key).await?;
    screen.show(&json!({"forgotten": key}), || vec!["Forgotten.".into()]);
    Ok(ExitCode::SUCCESS)
}

//! Carries out a plan's steps.

use std::cell::{Cell, RefCell};

use elbow_core::base::Millis;
use elbow_core::base::message::{Message, listed};
use elbow_core::base::pending::CreatedIds;
use elbow_core::cloud::action::{Action, Step};
use elbow_core::input::subject::Key;
use elbow_core::model::application::StackId;
use elbow_core::model::backend_group;
use elbow_core::model::history::Act;
use elbow_core::plan::aftereffects::Aftereffects;
use elbow_core::plan::application::StackRecord;
use elbow_core::plan::state::BalancerState;
use futures::future::join_all;
use futures::lock::Mutex;

use super::meaning::{is_already_so, may_be_one_item, retry_policy};
use crate::error::Error;
use crate::runtime::Named;
use crate::runtime::{RetryPolicy, Runtime};
use crate::world::{ApiError, Created, World};

/// The writes made for one key, and what came of them.
#[derive(Debug, Default)]
pub(crate) struct Run {
    key: String,
    /// The Services whose sake they are for, or else the key itself.
    pub about: Vec<Named>,
    cause: &'static str,
    pub created: RefCell<CreatedIds>,
    pub hostname: RefCell<Option<String>>,
    /// When the last write was answered, whatever the answer.
    pub wrote_at: Cell<Option<Millis>>,
    /// About instances that AWS would not register.
    pub unregistered: RefCell<Vec<Message>>,
    /// AWS rejected a new Classic listener, and the old one was put back.
    pub rolled_back: Cell<bool>,
    /// The calls that AWS has said no to, each with its reason.
    pub rejected: RefCell<Vec<(Action, String)>>,
    /// Only a load balancer's run has them.
    pub aftereffects: Cell<Option<Aftereffects>>,
    has_failed_before: bool,
}

impl Run {
    pub fn new(key: impl ToString, cause: &'static str) -> Self {
        Self {
            key: key.to_string(),
            about: vec![Named::key(key)],
            cause,
            ..Self::default()
        }
    }

    pub fn on_behalf_of(mut self, about: Vec<Named>) -> Self {
        if !about.is_empty() {
            self.about = about;
        }
        self
    }

    pub fn for_balancer(key: &Key, cause: &'static str, state: &BalancerState) -> Self {
        Self {
            aftereffects: Some(state.aftereffects).into(),
            has_failed_before: state.failing_since.is_some(),
            ..Self::new(key, cause)
        }
    }

    pub fn for_stack(stack: &StackId, cause: &'static str, record: &StackRecord) -> Self {
        Self {
            aftereffects: Some(record.aftereffects).into(),
            has_failed_before: record.has_failed,
            ..Self::new(format!("stack/{stack}"), cause)
        }
    }

    /// Makes a wait of a refusal that may pass.
    fn excused(&self, action: &Action, error: Error, now: Millis) -> Error {
        let (Error::Call { fault, .. }, Some(recent)) = (&error, self.aftereffects.get()) else {
            return error;
        };
        match recent.excuse(action, &fault.code, self.has_failed_before, now) {
            Some(excuse) => Error::NotYet {
                reason: format!("{error}; {excuse}"),
                until: None,
            },
            None => error,
        }
    }
}

/// The parts of a call that did not go through.
pub(crate) type Failures = Vec<(Action, Error)>;

pub(crate) struct Writer<'a, W> {
    runtime: &'a Runtime<'a, W>,
    /// What came of creating the shared backend group, once that has been tried.
    backend_group: Mutex<Option<Result<Created, Error>>>,
}

impl<'a, W: World> Writer<'a, W> {
    pub fn new(runtime: &'a Runtime<'a, W>) -> Self {
        Self {
            runtime,
            backend_group: Mutex::default(),
        }
    }

    /// Runs stages one after the other, and the steps of each at once. A failure lets its own
    /// stage finish, and stops the later ones.
    pub async fn run_stages(
        &self,
        run: &Run,
        stages: impl Iterator<Item = &[Step]>,
    ) -> Result<(), Error> {
        for steps in stages {
            let results = join_all(steps.iter().map(|step| self.run_step(run, step))).await;
            let errors = results.into_iter().filter_map(Result::err);
            errors.max_by_key(Error::is_rejection).map_or(Ok(()), Err)?;
        }
        Ok(())
    }

    async fn run_step(&self, run: &Run, step: &Step) -> Result<(), Error> {
        match step {
            Step::Chain(actions) => self.run_chain(run, actions).await,
            Step::Swap { remove, make, undo } => self.swap(run, remove, make, undo).await,
            Step::Retarget { add, remove, full } => self.retarget(run, add, remove, *full).await,
        }
    }

    pub async fn run_chain(&self, run: &Run, actions: &[Action]) -> Result<(), Error> {
        for action in actions {
            if let Some((_, error)) = self.write_each(run, action).await.into_iter().next() {
                return Err(error);
            }
        }
        Ok(())
    }

    async fn swap(
        &self,
        run: &Run,
        remove: &Action,
        make: &Action,
        undo: &[Action],
    ) -> Result<(), Error> {
        let error = match self.write(run, remove, RetryPolicy::Briefly).await {
            Ok(()) => match self.write(run, make, RetryPolicy::UntilDeadline).await {
                Ok(()) => return Ok(()),
                Err(error) => error,
            },
            Err(error) if error.is_rejection() => {
                return Err(run.excused(remove, error, self.runtime.now()));
            }
            // It may have been applied. If it was not, making the old listener again does no harm.
            Err(error) => error,
        };
        for action in undo {
            self.write(run, action, RetryPolicy::UntilDeadline).await?;
        }
        run.rolled_back.set(error.is_rejection());
        Err(error)
    }

    async fn retarget(
        &self,
        run: &Run,
        add: &[Action],
        remove: &[Action],
        full: bool,
    ) -> Result<(), Error> {
        if !full {
            match self.register(run, add).await {
                // The account's quota is lower than elbow was told.
                Err(Error::Call { fault, .. })
                    if fault.code == "TooManyTargets" && !remove.is_empty() => {}
                // A node that is leaving goes even if a new one cannot come.
                added => return self.run_chain(run, remove).await.and(added),
            }
        }
        self.run_chain(run, remove).await?;
        self.register(run, add).await
    }

    async fn register(&self, run: &Run, calls: &[Action]) -> Result<(), Error> {
        for call in calls {
            for (action, error) in self.write_each(run, call).await {
                let targets = match &action {
                    Action::Register { instances, .. } => listed(instances),
                    Action::RegisterPods(targets) => listed(targets.pods.keys()),
                    _ => return Err(error),
                };
                let text = match &error {
                    Error::Call { fault, .. } if may_be_one_item(&action, fault) => {
                        format!("AWS would not register {targets} ({fault})")
                    }
                    _ => return Err(error),
                };
                let warning = Message::warning("", text);
                run.unregistered.borrow_mut().push(warning);
            }
        }
        Ok(())
    }

    /// Makes a call. If one of its items fails it, halves are tried until that item stands alone.
    pub async fn write_each(&self, run: &Run, action: &Action) -> Failures {
        let (mut pending, mut failures) = (vec![action.clone()], Failures::new());
        while let Some(action) = pending.pop() {
            let written = self.write(run, &action, retry_policy(&action)).await;
            match (written, action.halves()) {
                (Ok(()), _) => {}
                (Err(Error::Call { fault, .. }), Some(halves))
                    if may_be_one_item(&action, &fault) =>
                {
                    pending.extend(halves)
                }
                (Err(error), _) => {
                    let error = run.excused(&action, error, self.runtime.now());
                    run.rejected.borrow_mut().extend(
                        error
                            .is_rejection()
                            .then(|| (action.clone(), error.failure().text)),
                    );
                    failures.push((action, error));
                }
            }
        }
        failures
    }

    async fn write(&self, run: &Run, planned: &Action, policy: RetryPolicy) -> Result<(), Error> {
        let action = planned.clone().with_ids(&run.created.borrow());
        // The resource may exist all the same, and then the next plan finds it.
        let action = action.map_err(|pending| Error::NotYet {
            reason: pending.to_string(),
            until: None,
        })?;
        // What this run has just created may not have reached every part of AWS.
        let young = action != *planned || run.hostname.borrow().is_some();
        let lagging = |fault: &ApiError| {
            young && (fault.is_not_found() || fault.code == "InvalidSecurityGroup")
        };
        let request = async || {
            let reply = self.runtime.world.write(&action).await;
            run.wrote_at.set(Some(self.runtime.now()));
            reply
        };
        let (key, cause, call, text) = (&run.key, run.cause, action.call(), action.to_string());
        let name = listed(run.about.iter().map(|one| &one.name));
        let reply = async {
            let created = self
                .runtime
                .call(|| text.clone(), policy, lagging, request)
                .await?;
            tracing::info!(key, name, cause, call, action = text, "write");
            self.runtime
                .chronicle(Act::Write, &run.about, cause, None, &text);
            self.runtime.note_write(text);
            Ok(created)
        };
        match self.once_if_shared(&action, reply).await {
            Ok(created) => {
                run.aftereffects.update(|recent| {
                    recent.map(|recent| recent.after(&action, self.runtime.now()))
                });
                if let Some((name, id)) = action.creates().zip(created.id) {
                    run.created.borrow_mut().record(&name, id);
                }
                if created.hostname.is_some() {
                    run.hostname.replace(created.hostname);
                }
                Ok(())
            }
            Err(Error::Call { fault, .. }) if is_already_so(&action, &fault) => Ok(()),
            Err(error) => {
                tracing::warn!(key, name, cause, call, %error, "write failed");
                Err(error)
            }
        }
    }

    /// Every plan that lacks the shared backend group asks for it, and one call answers them all.
    async fn once_if_shared(
        &self,
        action: &Action,
        call: impl Future<Output = Result<Created, Error>>,
    ) -> Result<Created, Error> {
        if !backend_group::is_made_by(action, self.runtime.settings) {
            return call.await;
        }
        let mut reply = self.backend_group.lock().await;
        match &*reply {
            Some(reply) => reply.clone(),
            None => reply.insert(call.await).clone(),
        }
    }
}

//! Shows planned writes in the manner of Terraform.

use elbow_core::base::message::Message;
use elbow_core::cloud::action::Action;
use elbow_core::cloud::effect::Effect;
use elbow_core::plan::balancer::Verdict;
use elbow_engine::{Preview, RoutesPreview};
use serde::Serialize;

use crate::screen::{BAD, BOLD, GOOD, PLAIN, WARN, count, finding, paint};

#[derive(Debug, Default, Serialize)]
pub struct Diff {
    /// The commands by which target groups' owners would let their bindings in.
    #[serde(rename = "tagsToAdd", skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
    pub sections: Vec<Section>,
}

/// The writes for one load balancer, or for the routes.
#[derive(Debug, Serialize)]
pub struct Section {
    pub name: String,
    pub hostname: Option<String>,
    #[serde(rename = "targetGroup", skip_serializing_if = "Option::is_none")]
    target_group: Option<String>,
    pub refused: bool,
    pub steps: Vec<Step>,
    pub messages: Vec<Message>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    effect: Effect,
    call: &'static str,
    action: String,
    may_disturb_traffic: bool,
}

impl Section {
    /// The `harmless` ones among the actions touch nothing that carries traffic.
    pub fn new(
        name: &str,
        actions: &[Action],
        harmless: &[Action],
        messages: Vec<Message>,
    ) -> Self {
        let step = |action: &Action| Step {
            effect: action.effect(),
            call: action.call(),
            action: action.to_string(),
            may_disturb_traffic: action.may_disturb_traffic() && !harmless.contains(action),
        };
        Self {
            name: name.into(),
            hostname: None,
            target_group: None,
            refused: false,
            steps: actions.iter().map(step).collect(),
            messages,
        }
    }

    fn place(&self) -> Option<String> {
        let group = self.target_group.as_ref();
        self.hostname
            .clone()
            .or(group.map(|name| format!("target group {name}")))
    }

    /// Rewrites all that it says.
    pub fn reword(&mut self, change: impl Fn(&str) -> String) {
        let actions = self.steps.iter_mut().map(|step| &mut step.action);
        for text in actions.chain(self.messages.iter_mut().map(|message| &mut message.text)) {
            *text = change(text);
        }
    }
}

impl From<Preview> for Section {
    fn from(
        Preview {
            name,
            verdict,
            hostname,
            target_group,
            actions,
            harmless,
            moves_from,
            mut messages,
            ..
        }: Preview,
    ) -> Self {
        messages.sort();
        messages.dedup();
        let mut section = Self::new(&name, &actions, &harmless, messages);
        section
            .steps
            .extend(moves_from.zip(hostname.as_ref()).map(|(old, new)| Step {
                effect: Effect::Change,
                call: "kubernetes:PatchStatus",
                action: format!("move the hostname from {old} to {new}"),
                may_disturb_traffic: true,
            }));
        Self {
            hostname,
            target_group,
            refused: verdict == Some(Verdict::Refused),
            ..section
        }
    }
}

impl From<RoutesPreview> for Section {
    fn from(
        RoutesPreview {
            actions,
            harmless,
            messages,
        }: RoutesPreview,
    ) -> Self {
        Self {
            refused: messages.iter().any(Message::is_error),
            ..Self::new("routes", &actions, &harmless, messages)
        }
    }
}

impl Diff {
    fn steps(&self) -> impl Iterator<Item = &Step> {
        self.sections.iter().flat_map(|section| &section.steps)
    }

    pub fn has_changes(&self) -> bool {
        self.steps().next().is_some()
    }

    pub fn may_disturb_traffic(&self) -> bool {
        self.steps().any(|step| step.may_disturb_traffic)
    }

    /// The live load balancers of which there is nothing else to say, so that one that is missing
    /// from the plan is noticed.
    pub fn matches(&self) -> Vec<String> {
        let quiet = self
            .sections
            .iter()
            .filter(|section| section.steps.is_empty() && section.messages.is_empty());
        let line = |section: &Section| {
            Some(paint(
                PLAIN,
                format_args!("= {} ({}) matches", section.name, section.place()?),
            ))
        };
        let mut lines = Vec::new();
        if !self.tags.is_empty() {
            lines.push(paint(BOLD, "First have the target groups' owners add these tags, here or wherever they keep the groups:"));
            lines.extend(
                self.tags
                    .iter()
                    .map(|command| format!("  {}", paint(PLAIN, command))),
            );
            lines.extend(quiet.clone().find_map(line).map(|_| String::new()));
        }
        lines.extend(quiet.filter_map(line));
        lines.extend((!lines.is_empty()).then(String::new));
        lines
    }

    pub fn refusals(&self) -> usize {
        self.sections
            .iter()
            .filter(|section| section.refused)
            .count()
    }

    pub fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for section in self
            .sections
            .iter()
            .filter(|section| !section.steps.is_empty() || !section.messages.is_empty())
        {
            let hostname = section
                .place()
                .map(|hostname| format!(" ({hostname})"))
                .unwrap_or_default();
            lines.push(paint(BOLD, format_args!("{}{hostname}", section.name)));
            for step in &section.steps {
                let (style, sign) = match step.effect {
                    Effect::Add => (GOOD, '+'),
                    Effect::Change => (WARN, '~'),
                    Effect::Remove => (BAD, '-'),
                };
                let mark = if step.may_disturb_traffic {
                    paint(BOLD, "  # may disturb traffic")
                } else {
                    String::new()
                };
                lines.push(format!(
                    "  {}{mark}",
                    paint(style, format_args!("{sign} {}", step.action))
                ));
            }
            lines.extend(
                section
                    .messages
                    .iter()
                    .map(|message| format!("  {}", finding(message)))
                    .chain([String::new()]),
            );
        }
        let of = |effect| self.steps().filter(|step| step.effect == effect).count();
        let mut summary = match self.steps().filter(|step| step.may_disturb_traffic).count() {
            _ if !self.has_changes() => "No changes.".into(),
            risky => format!(
                "Plan: {} to add, {} to change, {} to remove; {risky} may disturb traffic.",
                of(Effect::Add),
                of(Effect::Change),
                of(Effect::Remove)
            ),
        };
        if self.refusals() > 0 {
            summary += &format!(" {} refused.", count(self.refusals(), "object"));
        }
        lines.push(paint(BOLD, summary));
        lines
    }
}

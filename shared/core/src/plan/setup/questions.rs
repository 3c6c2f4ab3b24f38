//! What has to be asked of a person, because neither the cluster nor AWS shows it.

/// What the user has said without being asked.
#[derive(Debug, Default)]
pub struct Answers {
    pub alarm_topic: Option<String>,
    pub relay_role: Option<String>,
    pub cluster_name: Option<String>,
    pub pod_cidrs: Option<String>,
}

#[derive(Debug)]
pub struct Question {
    pub text: String,
    /// What an empty answer means.
    pub usual: Option<String>,
    /// The flag that answers it beforehand.
    pub flag: &'static str,
    /// What was wrong with the last answer.
    pub complaint: Option<String>,
}

/// Gives what was typed, or says why there is nothing.
pub type Ask<'a> = &'a mut dyn FnMut(&Question) -> Result<String, String>;

impl Question {
    pub(super) fn new(flag: &'static str, text: impl Into<String>, usual: Option<&str>) -> Self {
        Self {
            text: text.into(),
            usual: usual.map(Into::into),
            flag,
            complaint: None,
        }
    }

    /// Asks until `read` takes an answer, unless one is `given`.
    pub(super) fn settle(
        mut self,
        given: Option<String>,
        ask: Ask<'_>,
        read: impl Fn(&str) -> Result<String, String>,
    ) -> Result<String, String> {
        if let Some(given) = given {
            return read(given.trim()).map_err(|complaint| format!("{}: {complaint}", self.flag));
        }
        loop {
            let typed = ask(&self)?;
            let meant = match typed.to_lowercase().as_str() {
                "" | "y" | "yes" => self.usual.as_deref(),
                "n" | "no" | "none" => Some(super::NONE),
                _ => Some(typed.as_str()),
            };
            match meant
                .ok_or(format!(
                    "that needs an answer; give one, or pass {}",
                    self.flag
                ))
                .and_then(&read)
            {
                Ok(answer) => return Ok(answer),
                Err(complaint) => self.complaint = Some(complaint),
            }
        }
    }
}

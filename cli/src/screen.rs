//! Output. Results go to standard output; progress, questions and errors go to standard error.
//! Colour appears only on a terminal, and other people's text is always escaped.

use std::cell::RefCell;
use std::fmt::Display;
use std::io::{ErrorKind, IsTerminal, Write};
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use anyhow::bail;
use elbow_core::base::Millis;
use elbow_core::base::message::{Message, Severity, printable};
use indicatif::ProgressBar;
use serde::Serialize;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARN: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

/// A reader that has gone away, as `head` does, is no reason to fail. A full disk is.
pub fn print(text: &str) {
    if let Err(error) = anstream::stdout().write_all(text.as_bytes())
        && error.kind() != ErrorKind::BrokenPipe
    {
        aside(&finding(&Message::error(
            "",
            format!("cannot write the output: {error}"),
        )));
        std::process::exit(1);
    }
}

/// Safe to print, in a style.
pub fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{}{style:#}", printable(&text.to_string()))
}

/// `error: FIELD: TEXT`.
pub fn finding(message: &Message) -> String {
    let label = match message.severity {
        Severity::Error => paint(BAD, "error"),
        Severity::Warning => paint(WARN, "warning"),
        Severity::Info => paint(PLAIN, "note"),
    };
    format!("{label}: {}", paint(PLAIN, message))
}

/// `1 error`, `2 errors`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn ago(time: Millis, now: Millis) -> String {
    match now.saturating_sub(time) / 1000 {
        seconds @ ..120 => format!("{seconds} s ago"),
        seconds @ ..7200 => format!("{} min ago", seconds / 60),
        seconds @ ..172_800 => format!("{} h ago", seconds / 3600),
        seconds => format!("{} days ago", seconds / 86_400),
    }
}

/// Lines of aligned columns, as kubectl prints them.
pub fn table<const N: usize>(header: [&str; N], rows: &[[(Style, String); N]]) -> Vec<String> {
    let header = header.map(|title| (BOLD, title.to_owned()));
    let all = || [&header].into_iter().chain(rows);
    let width = |column: usize| {
        all()
            .filter_map(|row| row.get(column))
            .map(|(_, text)| printable(text).chars().count())
            .max()
    };
    let widths: Vec<_> = (0..N).filter_map(width).collect();
    let cell = |((style, text), width): (&(Style, String), &usize)| {
        paint(*style, text) + &" ".repeat(width + 2 - printable(text).chars().count())
    };
    all()
        .map(|row| {
            row.iter()
                .zip(&widths)
                .map(cell)
                .collect::<String>()
                .trim_end()
                .into()
        })
        .collect()
}

/// JSON escapes only the first 32 control characters, and terminals obey others too.
fn harmless_json(json: &str) -> String {
    let escape = |c: char| match c {
        ..'\x7f' => c.to_string(),
        _ => c
            .encode_utf16(&mut [0; 2])
            .iter()
            .map(|unit| format!("\\u{unit:04x}"))
            .collect(),
    };
    json.chars().map(escape).collect()
}

pub struct Screen {
    format: Format,
    spinner: RefCell<ProgressBar>,
}

impl Screen {
    pub fn new(format: Format) -> Self {
        Self {
            format,
            spinner: ProgressBar::hidden().into(),
        }
    }

    /// Prints a command's result, as `json` or as `lines`.
    pub fn show(&self, json: &impl Serialize, lines: impl FnOnce() -> Vec<String>) {
        let lines = match self.format {
            Format::Json => serde_json::to_string_pretty(json)
                .iter()
                .map(|json| harmless_json(json))
                .collect(),
            Format::Text => lines(),
        };
        lines.iter().for_each(|line| print(&format!("{line}\n")));
    }

    /// Prints what is not the result. With JSON output it must not mix with that.
    pub fn say(&self, line: &str) {
        match self.format {
            Format::Json => aside(line),
            Format::Text => print(&format!("{line}\n")),
        }
    }

    pub fn fail(&self, error: &anyhow::Error) {
        let mut causes: Vec<_> = error.chain().map(ToString::to_string).collect();
        causes.dedup_by(|cause, effect| effect.ends_with(cause.as_str())); // Some libraries say it twice.
        aside(&finding(&Message::error("", causes.join(": "))));
    }

    /// Shows a spinner, on a terminal, while `work` runs.
    pub async fn during<T>(&self, doing: &str, work: impl Future<Output = T>) -> T {
        let spinner = ProgressBar::new_spinner().with_message(printable(doing));
        self.spinner.replace(spinner.clone());
        spinner.tick();
        spinner.enable_steady_tick(Duration::from_millis(120));
        let outcome = Box::pin(work).await;
        spinner.finish_and_clear();
        outcome
    }

    /// Says what the work of [`Self::during`] waits for, above its spinner.
    pub fn waiting(&self, reason: impl Display) {
        self.spinner
            .borrow()
            .suspend(|| aside(&paint(PLAIN, format_args!("waiting: {reason}"))));
    }

    /// Whether a person is reading the output, and can answer a question.
    pub fn is_attended(&self) -> bool {
        self.format == Format::Text
            && std::io::stdin().is_terminal()
            && std::io::stdout().is_terminal()
    }

    /// Goes on only if the user types `word`.
    pub fn confirm(&self, yes: bool, word: &str) -> anyhow::Result<()> {
        if yes {
            return Ok(());
        }
        if ask(&format!("Type {} to go on:", paint(BOLD, word)))?.as_deref() != Some(word) {
            bail!("not confirmed, so nothing was changed; type {word}, or pass --yes");
        }
        Ok(())
    }
}

/// One line of an answer. Nothing, if the input has ended.
pub fn ask(question: &str) -> anyhow::Result<Option<String>> {
    write!(anstream::stderr(), "{question} ")?;
    let answer = std::io::stdin().lines().next().transpose()?;
    if !std::io::stdin().is_terminal() {
        aside("");
    }
    Ok(answer.map(|answer| answer.trim().into()))
}

pub fn aside(line: &str) {
    writeln!(anstream::stderr(), "{line}").ok();
}

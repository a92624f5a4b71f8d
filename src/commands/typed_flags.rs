//! Which flags were typed, as opposed to defaulted or read from the environment.

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command, FromArgMatches};

use crate::util::redact;

/// Flattened into a command's options, it adds no flag. It holds the id and the values of each that was typed.
#[derive(Clone, Default)]
pub struct TypedFlags(Vec<(String, Vec<String>)>);

impl TypedFlags {
    pub fn has(&self, id: &str) -> bool {
        self.0.iter().any(|(typed, _)| typed == id)
    }

    /// The command line again, without the flags in `except`. `T` is the options of `command`.
    pub fn command_line<T: Args>(&self, command: &'static str, except: &[&str]) -> String {
        let definition = T::augment_args(Command::new(command));
        let mut words = vec![env!("CARGO_PKG_NAME").to_owned(), command.to_owned()];
        for (id, values) in self.0.iter().filter(|(id, _)| !except.contains(&id.as_str())) {
            let Some(argument) = definition.get_arguments().find(|argument| argument.get_id() == id.as_str()) else {
                continue;
            };
            let long = argument.get_long().map(|long| format!("--{long}"));
            let flag = long.or_else(|| argument.get_short().map(|short| format!("-{short}")));
            for value in values {
                words.extend(flag.clone());
                words.extend(argument.get_action().takes_values().then(|| redact::command_word(value)));
            }
        }
        words.join(" ")
    }
}

impl FromArgMatches for TypedFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let typed = matches.ids().filter(|id| matches.value_source(id.as_str()) == Some(ValueSource::CommandLine));
        let with_values = |id: &clap::Id| {
            let values = matches.get_raw(id.as_str()).into_iter().flatten();
            (id.to_string(), values.map(|value| value.to_string_lossy().into_owned()).collect())
        };
        Ok(Self(typed.map(with_values).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|given| *self = given)
    }
}

impl Args for TypedFlags {
    fn augment_args(command: Command) -> Command {
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        command
    }
}

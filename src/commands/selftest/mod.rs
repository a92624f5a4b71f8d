//! `selftest`: which planted faults the suites catch.

mod search;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use super::{FAILED, INTERRUPTED, list};
use crate::backends::planted::Fault;
use crate::cases::{Selection, Suite};
use crate::runner::Settings;
use crate::util::text::counted;
use crate::util::{escape, text};
use crate::{ops, runner};
use search::{Catch, FaultSearch};

#[derive(clap::Args)]
pub struct Options {
    /// Faults, or kinds of fault [default: all]
    #[arg(value_name = "FAULT,..", value_delimiter = ',')]
    faults: Vec<String>,

    /// Keep the faults of these ops
    #[arg(short = 'o', value_name = "OP,..", value_delimiter = ',')]
    ops: Vec<String>,

    /// Run only the cases whose parameters match this regular expression
    #[arg(short = 'p', value_name = "REGEX")]
    params: Option<String>,

    /// The largest suite to try. The smaller ones come first
    #[arg(long, value_enum, ignore_case = true, default_value = "full")]
    suite: Suite,

    /// Print the faults, and run nothing
    #[arg(long)]
    list: bool,

    /// Show the row that caught each fault
    #[arg(short, long)]
    verbose: bool,

    #[command(flatten)]
    settings: Settings,
}

impl Options {
    /// Each after its kind.
    fn faults(&self) -> Result<Vec<(&'static str, &'static Fault)>> {
        let is_named = |name: &str, (kind, fault): &(&str, &Fault)| {
            [*kind, fault.name].iter().any(|own| own.eq_ignore_ascii_case(name.trim()))
        };
        let names: Vec<&String> = self.faults.iter().chain(&self.settings.plant).collect();
        if let Some(name) = names.iter().find(|name| !Fault::all().any(|entry| is_named(name, &entry))) {
            let mut choices: Vec<&str> = Fault::all().map(|(kind, _)| kind).collect();
            choices.dedup();
            return Err(text::unknown(
                "fault",
                name,
                choices.into_iter().chain(Fault::all().map(|(_, fault)| fault.name)),
            ));
        }
        let ops = self.ops.iter().map(|name| Ok(ops::find(name.trim())?.name)).collect::<Result<Vec<_>>>()?;
        let mut faults: Vec<_> = Fault::all().collect();
        faults.retain(|entry| names.is_empty() || names.iter().any(|name| is_named(name, entry)));
        faults.retain(|(_, fault)| ops.is_empty() || ops.contains(&fault.op));
        ensure!(!faults.is_empty(), "no fault is selected; `selftest --list` shows their ops");
        faults.retain(|(_, fault)| fault.suite <= self.suite);
        ensure!(!faults.is_empty(), "these faults need huge tensors, which only --suite nightly has");
        Ok(faults)
    }
}

fn suite_name(suite: Suite) -> String {
    suite.to_possible_value().expect("no suite is hidden").get_name().to_owned()
}

fn describe(kind: &str, fault: &Fault) -> String {
    format!("{kind:11}  {:27}  {}: {}", fault.name, fault.op, fault.summary)
}

fn print(line: String) -> Result<()> {
    list::print([line].into_iter()).map(drop)
}

pub fn run(mut options: Options) -> Result<u8> {
    let faults = options.faults()?;
    if options.list {
        return list::print(faults.iter().map(|(kind, fault)| describe(kind, fault)));
    }
    options.settings.plant = None;
    ctrlc::set_handler(runner::interrupt)?;
    let ops = faults.iter().map(|(_, fault)| fault.op.to_owned()).collect();
    let selection = Selection { ops, params: options.params, suite: Some(options.suite), ..Selection::default() };
    let search = FaultSearch::start(&options.settings, &selection)?;
    let info = search.info();
    ensure!(info.subjects.len() == 1, "selftest takes one device, and there are several; choose one with -b");
    print(format!("{}{}\n", info.subjects[0], counted(faults.len(), "planted fault")))?;

    let (mut catches, mut idle) = (Vec::new(), 0);
    for (kind, fault) in &faults {
        let (catch, ran) = search.run(fault)?;
        if runner::interrupted() {
            return Ok(INTERRUPTED);
        }
        let outcome = match &catch {
            Some(Catch { suite, .. }) => format!("caught by {}", suite_name(*suite)),
            None if ran == 0 => "no case ran".to_owned(),
            None => format!("MISSED by {ran}"),
        };
        print(format!("{outcome:17}  {}", describe(kind, fault)))?;
        if let Some(Catch { row, .. }) = catch.as_ref().filter(|_| options.verbose) {
            print(format!("  case {ran}: {}\n  repeat: {}", escape::line(&row.reason), row.command))?;
        }
        idle += usize::from(ran == 0);
        catches.extend(catch.map(|catch| catch.suite));
    }

    let tried = faults.len() - idle;
    ensure!(tried > 0, "no case ran: each was unsupported, or is not selected");
    print(String::new())?;
    for &suite in Suite::value_variants().iter().filter(|suite| **suite <= options.suite) {
        let caught = catches.iter().filter(|catcher| **catcher <= suite).count();
        print(format!("{} catches {caught} of {tried} ({} %)", suite_name(suite), 100 * caught / tried))?;
    }
    if idle > 0 {
        print(format!("no case ran for {}", counted(idle, "other fault")))?;
    }
    Ok(if catches.len() < tried { FAILED } else { 0 })
}

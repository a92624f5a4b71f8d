use std::collections::BTreeMap;

use serde::Deserialize;

use super::{Located, parse};

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    arm: Vec<Entry>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Entry {
    build_folder: Option<String>,
    env: BTreeMap<String, String>,
    rounding: Vec<Rounding>,
    margin: f64,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Rounding {
    ToNearest,
}

#[test]
fn keys_and_choices_ignore_case_and_the_users_own_names_do_not() {
    let plain = "[[arm]]\nbuild_folder = 'Stock'\nenv = { My_Switch = '1' }\nrounding = ['to_nearest']\nmargin = 2.0";
    let typed = "[ARM]\nBuild-Folder = 'Stock'\nEnv = { My_Switch = 1 }\nROUNDING = 'To-Nearest'\nmargin = 2";
    let file: File = parse(typed).unwrap();
    assert_eq!(file, toml::from_str(plain).unwrap());
    assert_eq!(file.arm[0].env["My_Switch"], "1");
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (line, cause) in [
        ("margni = 1.0", "unknown key `margni` (did you mean `margin`?)"),
        ("evn = {}", "did you mean `env`"),
        ("rounding = ['to_neerest']", "did you mean `to_nearest`"),
        ("margin = 'wide'", "invalid type"),
        ("margin = 1e999", "overflowed"),
        ("margin = 0,5", "decimal point"),
        (r#"build_folder = "C:\users\me""#, "single quotes"),
        ("build_folder = “stock”", "straight quotes"),
        ("My plan", "a comment after `#`"),
    ] {
        let message = parse::<File>(&format!("[[arm]]\n\n{line}\n[[arm]]")).unwrap_err().to_string();
        assert!(message.starts_with("line 3: ") && message.contains(cause) && message.ends_with(line), "{message}");
    }
    assert!(
        parse::<File>("[[arm]]\nmargin = 1\nMargin = 2").unwrap_err().to_string().contains("duplicate field `margin`")
    );
    assert!(parse::<File>("").unwrap_err().to_string().contains("missing field `arm`"));
}

#[test]
fn other_keys_go_to_the_field_for_them() {
    #[derive(Debug, Deserialize)]
    struct Named<T> {
        name: String,
        #[serde(rename = "*")]
        rest: T,
    }
    let open: Named<BTreeMap<String, u8>> = parse("NAME = 'a'\nK = 1").unwrap();
    assert_eq!((open.name, open.rest), ("a".to_owned(), [("K".to_owned(), 1)].into()));
    assert_eq!(parse::<Named<Entry>>("name = 'a'\nMargin = 2").unwrap().rest.margin, 2.0);
    let messages = [parse::<Named<Entry>>("\nnmae = 'a'").err(), parse::<Named<toml::Table>>("\nnmae = 'a'").err()];
    for message in messages.map(|error| error.unwrap().to_string()) {
        assert!(message.starts_with("line 2: unknown key `nmae` (did you mean `name`?)"), "{message}");
    }
}

#[test]
fn values_know_their_lines() {
    let file: BTreeMap<String, Vec<Located<toml::Table>>> = parse("# c\n[[a]]\nx = 1\n\n[[a]]").unwrap();
    assert_eq!(file["a"].iter().map(|table| table.line).collect::<Vec<_>>(), [2, 5]);
}

#[test]
fn deep_nesting_is_refused_in_a_short_message() {
    let dotted = vec!["a"; 79].join(".");
    for text in [
        format!("a = {}", "[".repeat(100_000)),
        format!("a = {}", "{a=".repeat(100_000)),
        format!("[{}a]", "a.".repeat(100_000)),
        format!("a = {}1{}", format!("{{{dotted}=").repeat(79), "}".repeat(79)),
    ] {
        assert!(parse::<toml::Table>(&text).unwrap_err().to_string().len() < 500);
    }
}

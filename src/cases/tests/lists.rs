//! Lists and tables of cases, as editors and spreadsheets leave them.

use anyhow::Result;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use super::{assert_refused, case};
use crate::cases::Selection;
use crate::testing::{damaged, seeded};

const IDS: [&str; 4] =
    ["MUL_MAT(type_a=q4_K,bs=[2,1],amax=0.5)", "FLASH_ATTN_EXT(type_K=q8_0)", "SWIGLU(split)", "RMS_NORM(eps=1e-12)"];

fn read(bytes: impl AsRef<[u8]>) -> Result<Vec<String>> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, bytes)?;
    let cases = Selection { cases: Some(file.path().into()), ..Selection::default() }.cases()?;
    Ok(cases.into_iter().map(|case| case.id).collect())
}

#[derive(Clone, Copy, Debug)]
enum Form {
    /// With the columns `op_name` and `op_params`.
    Table,
    /// An id a cell.
    Column,
    /// A list that a spreadsheet cut at its commas.
    Cut,
}

fn rows(ids: &[&str], form: Form) -> Vec<Vec<String>> {
    let row = |id: &&str| match (form, case(id)) {
        (Form::Table, case) => vec!["CPU".into(), case.op().into(), case.params_text().into()],
        (Form::Column, _) => vec![(*id).into()],
        (Form::Cut, _) => id.split(',').map(Into::into).collect(),
    };
    let header = matches!(form, Form::Table).then(|| ["backend_name", "op_name", "op_params"].map(Into::into).into());
    header.into_iter().chain(ids.iter().map(row)).collect()
}

fn saved(rows: &[Vec<String>], delimiter: u8, quoting: csv::QuoteStyle) -> String {
    let mut builder = csv::WriterBuilder::new();
    let mut writer = builder.delimiter(delimiter).quote_style(quoting).flexible(true).from_writer(Vec::new());
    rows.iter().for_each(|row| writer.write_record(row).unwrap());
    String::from_utf8(writer.into_inner().unwrap()).unwrap()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_cases_are_the_same_however_they_were_saved(
        ids in subsequence(&IDS[..], 1..=IDS.len()),
        form in select(&[Form::Table, Form::Column, Form::Cut][..]),
        delimiter in select(&b",;\t"[..]),
        quoting in select(&[csv::QuoteStyle::Necessary, csv::QuoteStyle::Always][..]),
        title in select(&["", "Failures of 3 March (CUDA)\n\n", "sep=;\n", "Cases;;\n"][..]),
        line_end in select(&["\n", "\r\n", "\r", "\n\n", "\r\n;;\r\n"][..]),
        letters in select(&[str::to_owned as fn(&str) -> String, str::to_uppercase, str::to_lowercase][..]),
        encoding in 0..3,
    ) {
        let text = letters(&(title.to_owned() + &saved(&rows(&ids, form), delimiter, quoting))).replace('\n', line_end);
        let bytes = match encoding {
            0 => text.into_bytes(),
            1 => format!("\u{feff}{text}").into_bytes(),
            _ => format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        };
        prop_assert_eq!(read(bytes).unwrap(), ids.iter().map(|id| case(id).id).collect::<Vec<_>>());
    }

    #[test]
    fn a_damaged_table_gives_cases_or_names_its_file(
        bytes in damaged(saved(&rows(&IDS, Form::Table), b',', csv::QuoteStyle::Necessary).into_bytes()),
    ) {
        match read(bytes) {
            Ok(ids) => ids.iter().for_each(|id| assert_eq!(case(id).id(), id)),
            Err(error) => prop_assert!(error.to_string().contains(".tmp"), "{error:#}"),
        }
    }
}

#[test]
fn a_slip_in_the_first_line_is_no_title() {
    for first in ["SCALE", "SCAL(inplace)", "SCAL type=f32", "scale inplace)"] {
        assert_refused(read(format!("{first}\nADD()")), "line 1");
    }
    assert_refused(read("ADD()\nMore cases\nMUL()"), "line 2");
}

#[test]
fn too_much_is_refused_in_a_short_message() {
    let refusal = |text: String| format!("{:#}", read(text).unwrap_err());
    let long_id = refusal(format!("ADD(ne={})", "[".repeat(100_000)));
    assert!(long_id.contains("the limit for an id is 4096") && long_id.len() < 1000, "{long_id}");
    assert!(refusal("\n".repeat(4_000_001)).contains("the limit is 4000000"));
}

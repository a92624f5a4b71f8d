use super::repeated::Repeated;
use super::tiles::{self, DistinctTiles};
use crate::cases::{Case, Extent, Selection, Suite};
use crate::graph::Tiling;
use crate::graph::inputs::Inputs;
use crate::tensor::{Operand, Type};

#[test]
fn a_gross_error_is_kept_among_a_thousand_different_roundings() {
    let tiling = Tiling { axis: 0, slabs: 2, count: 1000, piece: 4 };
    let value = |piece: u16| if piece == 1777 { f32::NAN } else { 1.0 + f32::from(piece) * 1e-6 };
    let mut distinct = DistinctTiles::new(Type::F32, tiling);
    (0..2000).for_each(|piece| distinct.take(&value(piece).to_le_bytes()));
    let samples = tiles::read(&tiling, &distinct.finish());
    assert_eq!([&samples[0].tiles, &samples[1].tiles], [&[0, 0], &[999, 777]]);
    assert_eq!(samples[1].bytes[4..], f32::NAN.to_le_bytes());
}

#[test]
fn indices_reach_the_end_of_a_grown_table_and_stay_distinct() {
    let case = Case::parse("SET_ROWS(ne=[32,7,1,1],r=3,grow=ne[1]+r,past=64kib)").unwrap();
    let (tile, whole) = (case.tile_graph(), case.graph());
    let (rows, _) = whole.inputs().find(|(_, input)| input.name == "rows").unwrap();
    let bytes = Repeated::input(&tile, &whole, &Inputs::generate(&tile, case.id(), 0), rows).unwrap().to_vec();
    let mut indices = Operand::stored(&whole.layout(rows), &bytes).values().into_owned();
    indices.sort_by(f64::total_cmp);
    let height = whole.result().layout.ne[1] as f64;
    assert!(indices.is_sorted_by(|a, b| a < b) && (height - 7.0..height).contains(&indices[indices.len() - 1]));
}

#[test]
fn nightly_tensors_pass_their_marks_and_repeat_off_every_power_of_two() {
    let cases = Selection { suite: Some(Suite::Nightly), params: Some("grow=".into()), ..Selection::default() };
    for case in cases.cases().unwrap() {
        let Extent::Grown(growth) = case.extent() else { panic!("{} does not grow", case.id()) };
        let whole = case.graph();
        let largest = whole.layout(growth.largest);
        let (size, mark) = match case.id().split_once("past=") {
            Some((_, "2^31)")) => (largest.elements(), 1 << 31),
            Some((_, "2gib)")) => (largest.end(), 1 << 31),
            _ => (largest.end(), 1 << 32),
        };
        assert!(size > mark && size < mark + mark / 8, "{}", case.id());
        for (node, _) in whole.owners() {
            let Tiling { count, piece, .. } = Tiling::between(&growth.tile.layout(node), &whole.layout(node)).unwrap();
            assert!(count == 1 || !piece.is_power_of_two(), "{}", case.id());
        }
    }
}

#[test]
fn growth_without_a_reference_is_refused() {
    for (id, reason) in [
        ("MUL_MAT(k=96,grow=k,past=4gib)", "no size of the result"),
        ("MUL_MAT(m=64,grow=m,past=4gib)", "power of two"),
        ("MUL_MAT(m=3,grow=mm,past=4gib)", "unknown size to grow"),
        ("MUL_MAT(m=3,n=3,grow=m+n,past=1mib)", "along one axis"),
        ("MUL_MAT(m=3,grow=m,past=4)", "`past` takes"),
        ("MUL_MAT(m=3,grow=m,past=2^63)", "2^40"),
        ("MUL_MAT(past=2gib)", "need each other"),
        ("GET_ROWS(n=1,grow=m,past=2^31)", "indices pass"),
    ] {
        let message = Case::parse(id).err().map(|error| format!("{error:#}")).unwrap_or_default();
        assert!(message.contains(reason), "{id}: {message}");
    }
}

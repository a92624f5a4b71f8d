use std::path::{Path, PathBuf};

use super::{Capture, CaptureWriter, Label};
use crate::cases::Case;
use crate::graph::inputs::Inputs;
use crate::graph::{Graph, Oracle};

const PRODUCT: &str = "MUL_MAT(type_a=q8_0,type_b=f32,m=4,n=2,k=32)";
const LOOKUP: &str = "GET_ROWS(type=f16,n=8,m=5000,r=6)";

pub(super) fn generated(id: &str) -> (Graph, Inputs) {
    let graph = Case::parse(id).unwrap().graph();
    let inputs = Inputs::generate(&graph, id, 0);
    (graph, inputs)
}

fn label(position: usize) -> Label {
    Label {
        name: "ffn_out-11 (view)".into(),
        layer: Some(11),
        phase: Some("decode".into()),
        device: "CPU".into(),
        position,
    }
}

fn saved(folder: &Path, ids: &[&str]) -> PathBuf {
    let path = folder.join("run.capture");
    let mut writer = CaptureWriter::create(&path).unwrap();
    for (position, id) in ids.iter().enumerate() {
        let (graph, inputs) = generated(id);
        let mut output = vec![0; graph.result().layout.end()];
        graph.result().layout.ty.encode(Oracle::evaluate(&graph, &inputs).values(), &mut output);
        writer.add(label(position), &graph, &inputs, Some(&output)).unwrap();
    }
    assert_eq!(writer.finish().unwrap(), path.metadata().unwrap().len());
    path
}

fn refusal(path: &Path, bytes: &[u8]) -> String {
    std::fs::write(path, bytes).unwrap();
    format!("{:#}", Capture::open(path).err().expect("it is refused"))
}

#[test]
fn entries_come_back_as_they_were_written_and_equal_tensors_are_stored_once() {
    let folder = tempfile::tempdir().unwrap();
    let path = saved(folder.path(), &[PRODUCT; 3]);
    let (capture, (graph, inputs)) = (Capture::open(&path).unwrap(), generated(PRODUCT));
    assert_eq!(capture.entries.len(), 3);
    for entry in &capture.entries {
        assert_eq!((entry.graph().to_raw(), &entry.inputs().0), (graph.to_raw(), &inputs.0));
    }
    let bytes = std::fs::read(&path).unwrap();
    assert_eq!(safetensors::SafeTensors::deserialize(&bytes).unwrap().len(), 4, "two inputs, a result and the list");
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn a_lookup_keeps_its_result_but_neither_its_indices_nor_the_other_rows() {
    let folder = tempfile::tempdir().unwrap();
    let path = saved(folder.path(), &[LOOKUP]);
    let (entry, (graph, inputs)) = (&Capture::open(&path).unwrap().entries[0], generated(LOOKUP));
    let (kept_graph, kept) = (entry.graph(), entry.inputs());
    assert_eq!(Oracle::evaluate(&kept_graph, &kept).values(), Oracle::evaluate(&graph, &inputs).values());
    assert_eq!(kept.bytes(1), bytemuck::cast_slice::<i32, u8>(&[0, 1, 2, 3, 4, 5]));
    assert_eq!(kept_graph.shape(0), [8, 6, 1, 1]);
    assert!(memchr::memmem::find(&std::fs::read(&path).unwrap(), &inputs.bytes(1)[..8]).is_none());
}

#[test]
fn every_cut_and_every_changed_byte_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = saved(folder.path(), &[PRODUCT]);
    let whole = std::fs::read(&path).unwrap();
    for size in 9..whole.len() {
        assert!(refusal(&path, &whole[..size]).contains("it is cut short"), "{size}");
    }
    for place in 0..whole.len() {
        let mut bytes = whole.clone();
        bytes[place] ^= 1;
        let cause = refusal(&path, &bytes);
        assert!(place < whole.len() / 2 || cause.contains("do not match their hash"), "{cause}");
    }
    let mut newer = whole.clone();
    newer[memchr::memmem::find(&whole, br#""version":"1""#).unwrap() + 11] = b'2';
    assert!(refusal(&path, &newer).contains("format version 2"));
    assert!(refusal(&path, b"").contains("it is empty"));
    assert!(refusal(&path, PRODUCT.as_bytes()).contains("does not start like"));
}

#[test]
fn an_index_outside_its_table_is_refused() {
    for op in ["GET_ROWS", "GET_ROWS_BACK", "SET_ROWS", "MUL_MAT_ID", "ADD_ID", "SSM_SCAN"] {
        let (graph, mut inputs) = generated(&format!("{op}()"));
        super::indices::check(&graph, |node| inputs.bytes(node)).unwrap();
        let (indices, _) = graph.inputs().find(|(node, _)| graph.layout(*node).ty.is_integer()).unwrap();
        for byte in [0x01, 0xfe] {
            inputs.0[indices].fill(byte);
            let error = super::indices::check(&graph, |node| inputs.bytes(node)).unwrap_err();
            assert!(error.to_string().contains("outside its table"), "{op}: {error}");
        }
    }
}

#[test]
fn expert_ids_say_what_they_need_of_a_target() {
    for id in ["MUL_MAT_ID()", "MUL_MAT_ID(skip=1)", "MUL_MAT_ID(dup=1)", "ADD_ID(skip=1)"] {
        let (graph, inputs) = generated(id);
        assert_eq!(super::indices::check(&graph, |node| inputs.bytes(node)).unwrap(), graph.needs, "{id}");
    }
}

#[test]
fn version_1_opens_with_its_ids_and_its_results() {
    let capture =
        Capture::open(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/version-1.capture")).unwrap();
    assert_eq!(capture.entries.len(), 5);
    for entry in &capture.entries {
        let (graph, inputs) = (entry.graph(), entry.inputs());
        let mut result = vec![0.0; graph.result().layout.elements()];
        graph.result().layout.ty.decode(entry.output().unwrap(), &mut result);
        approx::assert_relative_eq!(Oracle::evaluate(&graph, &inputs).values(), &result[..], max_relative = 1e-6);
    }
    let start = "MUL_MAT(node=0,name=ffn_out-11_view,layer=11,phase=decode,result=f32[4,2";
    assert!(capture.entries[0].id().starts_with(start), "{}", capture.entries[0].id());
}

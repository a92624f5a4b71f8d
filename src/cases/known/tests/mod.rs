//! The selectors of a known finding select what they say, and no more.

mod kernels;
mod vulkan;

use anyhow::Result;

use super::case_selector::CaseSelector;
use super::selector::Selector;
use super::{Finding, entry};
use crate::cases::Case;
use crate::ggml::Device;
use crate::numerics::precision::Environment;
use crate::ops;
use crate::testing::assert_refused;

fn case(id: &str) -> Case {
    Case::parse(id).unwrap()
}

fn selects(selector: &CaseSelector, id: &str) -> bool {
    selector.matches(&case(id), &case(id).graph())
}

fn selector(text: &str) -> Result<CaseSelector> {
    CaseSelector::parse(toml::from_str(text)?)
}

#[test]
fn each_kind_of_test_selects_and_rejects() {
    for (tests, selected, rejected) in [
        ("type_a = 'F16'", "type_a=f16", "type_a=bf16"),
        ("type_a = ['f16', 'q8_0']", "type_a=q8_0", "type_a=q4_0"),
        ("type_a = { not = ['f32', 'f16'] }", "type_a=bf16", "type_a=f16"),
        ("n = { min = 2 }", "n=2", "n=1"),
        ("n = { max = 8 }", "n=8", "n=9"),
        ("n = { min = 2, not_multiple_of = 4 }", "n=6", "n=8"),
        ("'bs[1]' = 3", "bs=[1,3]", "bs=[3,1]"),
        ("bs = [[1, 3]]", "bs=[1,3]", "bs=[3,1]"),
        ("amax = 1e5", "amax=100000", "amax=1e4"),
        ("prec_src = 'def'", "", "prec_src=f32"),
        ("m = 1\nn = 2", "m=1,n=2", "m=1,n=3"),
    ] {
        let selector = selector(&format!("ops = ['MUL_MAT']\n{tests}")).unwrap();
        assert!(selects(&selector, &format!("MUL_MAT({selected})")), "`{tests}` rejects {selected}");
        assert!(!selects(&selector, &format!("MUL_MAT({rejected})")), "`{tests}` selects {rejected}");
    }
}

#[test]
fn other_ops_and_forms_are_not_selected() {
    let selector = selector("ops = ['SWIGLU', 'GEGLU']\nswapped = { not = 1 }").unwrap();
    assert!(selects(&selector, "GEGLU(swapped=0)"));
    assert!(!selects(&selector, "REGLU(swapped=0)"));
    assert!(!selects(&selector, "GEGLU(split)"));
}

#[test]
fn bad_selectors_are_refused() {
    for (text, reason) in [
        ("m = 1", "needs `ops`"),
        ("ops = []", "`ops` is empty"),
        ("ops = ['MULMAT']", "unknown op"),
        ("ops = ['MUL_MAT', 'SCALE']\nm = 1", "unknown SCALE parameter `m`"),
        ("ops = ['MUL_MAT']\ntype_a = 'f17'", "unknown type"),
        ("ops = ['MUL_MAT']\nm = { above = 1 }", "above"),
        ("ops = ['MUL_MAT']\nm = { not_multiple_of = 0 }", "nonzero"),
        ("ops = ['MUL_MAT']\n'bs[x]' = 1", "bs[x]"),
        ("ops = ['MUL_MAT']\nview = 'rwos'", "unknown view"),
        ("ops = ['MUL_MAT']\nprec_src = { not = 'f23' }", "unknown prec_src"),
    ] {
        assert_refused(selector(text), reason);
    }
}

#[test]
fn cases_select_an_exported_op_by_its_types() {
    let selector = selector("ops = ['SCALE']\ntype = ['f16', 'bf16']").unwrap();
    let exported = |ty| format!("SCALE(type={ty},ne=[8,1,1,1],op_params=[],sources={ty}[8,1,1,1])");
    assert!(selects(&selector, &exported("f16")) && !selects(&selector, &exported("f32")));
}

fn nodes(text: &str) -> Result<Selector> {
    Selector::parse(toml::from_str(text)?)
}

#[test]
fn each_property_of_a_node_selects_and_rejects() {
    for (op, tests, selected, rejected) in [
        ("MUL_MAT", "src0.type = 'F16'", "type_a=f16", "type_a=bf16"),
        ("MUL_MAT", "src0.type = ['bf16', 'quantised']", "type_a=q4_K", "type_a=f16"),
        ("MUL_MAT", "src0.type = { not = ['f16', 'src1.type'] }", "type_a=bf16", "type_a=f32"),
        ("MUL_MAT", "src1.ne1 = { min = 2, max = 8 }", "n=8", "n=9"),
        ("MUL_MAT", "dst.ne0 = { above = 'dst.ne1' }", "m=3,n=2", "m=2,n=2"),
        ("MUL_MAT", "dst.ne0 = { below = 4, not_multiple_of = 2 }", "m=3", "m=2"),
        ("MUL_MAT", "'dst.ne2 * dst.ne3' = 6", "bs=[2,3]", "bs=[2,2]"),
        ("MUL_MAT", "src1.nb1 = { multiple_of = 8 }", "k=32,k_v=34", "k=32,k_v=33"),
        ("MUL_MAT", "src0.nbytes = 34\nsrc0.type_size = 34", "type_a=q8_0,m=1,k=32", "type_a=q8_0,m=2,k=32"),
        ("MUL_MAT", "prec_src = 'f32'", "prec_src=f32", "prec_acc=f32"),
        ("MUL_MAT", "op_params.0 = 10", "prec_acc=f32", "prec_src=f32"),
        ("MUL_MAT", "threads = { above = 'src0.nrows' }", "m=1", "m=2"),
        ("FLASH_ATTN_EXT", "prec_acc = 'f32'", "prec=f32", "prec=def"),
        ("FLASH_ATTN_EXT", "logit_softcap = 0.1\nmax_bias = 8", "logit_softcap=0.1,max_bias=8", "max_bias=8"),
        ("FLASH_ATTN_EXT", "src3.present = false\nsrc4.present = true", "mask=0,sinks=1", "mask=1"),
        ("FLASH_ATTN_EXT", "src3.type = { not = 'f32' }", "mask=1", "mask=0"),
        ("ROPE", "mode = 2\nn_dims = 8\nn_offs = 2", "mode=2,n_dims=8,n_offs=2", "mode=2,n_dims=8"),
        ("UPSCALE", "scale_mode = 'bicubic|align_corners'", "mode=bicubic|align_corners", "mode=bicubic"),
        ("GROUP_NORM", "n_groups = 4", "num_groups=4", "num_groups=2"),
        ("POOL_2D", "pool_type = 'max'", "pool_type=max", "pool_type=avg"),
        ("RMS_NORM", "in_place = true", "inplace=1", "inplace=0"),
        ("RMS_NORM", "src0.contiguous = true", "view=offset", "view=batches"),
        ("RMS_NORM", "src0.contiguous_1 = true", "view=rows", "view=planes"),
        ("RMS_NORM", "src0.contiguous_2 = true", "view=planes", "view=batches"),
        ("RMS_NORM", "src0.contiguous_to_2 = true", "view=planes", "view=rows"),
        ("CONT", "src0.contiguous_rows = true", "ne=[4,3,2,2],permute=[0,2,1,3]", "ne=[4,3,2,2],permute=[1,0,2,3]"),
    ] {
        let selector = nodes(&format!("ops = ['{op}']\n{tests}")).unwrap();
        let selects = |params| {
            let graph = case(&format!("{op}({params})")).graph();
            graph.ops().any(|(node, op, _)| selector.matches(&graph, node, op.name(), 2))
        };
        assert!(selects(selected) && !selects(rejected), "`{tests}` on {selected} and {rejected}");
    }
}

#[test]
fn a_misspelt_selector_of_nodes_is_refused() {
    for (tests, reason) in [
        ("scr0.type = 'f16'", "unknown property of MUL_MAT `scr0`"),
        ("'src10.ne0' = 1", "unknown tensor"),
        ("src0.tpye = 'f16'", "did you mean `type`"),
        ("src0.type = 'f17'", "unknown value `f17`"),
        ("src0.type = 1", "it takes a name"),
        ("src0.type = []", "empty"),
        ("src0.type = { min = 'f16' }", "only one number"),
        ("src0.type = 'src1.ne0'", "cannot be compared"),
        ("src0.ne0 = { mni = 1 }", "unknown test `mni`"),
        ("src0.ne0 = 'src1.ne4'", "`ne4`"),
        ("src0.ne0 = { multiple_of = 0 }", "multiple of 0"),
        ("src0.contiguous = 0", "true or false"),
        ("prec_acc = 'f23'", "unknown value"),
        ("logit_softcap = 0", "unknown property of MUL_MAT"),
        ("op_params.16 = 0", "0 to 15"),
    ] {
        assert_refused(nodes(&format!("ops = ['MUL_MAT']\n{tests}")), reason);
    }
    assert_refused(nodes("ops = ['RMS_NORM_MUL_ADD']"), "no op of a node");
}

#[test]
fn built_in_findings_select_graphs_that_come_from_no_case() {
    for finding in Finding::catalogue(&[]).unwrap() {
        let graph = ops::read_graph(&case(&finding.example).graph().to_raw()).unwrap();
        assert!(finding.cases.is_empty() && finding.suspect(&graph, None, 64).is_some(), "{}", finding.name);
    }
}

#[test]
fn cuda_is_excused_for_an_f16_operand_only_beside_f32() {
    let findings = Finding::catalogue(&[]).unwrap();
    let excused = |id: &str, message: &str| {
        let mut on_cuda = findings.iter().filter(|it| it.concerns(&Device::imagined("CUDA"), &Environment::new()));
        on_cuda.any(|it| it.suspect(&case(id).graph(), None, 1).is_some() && it.explains_crash(message))
    };
    // The words of ggml 0.26.0 on an H200.
    let message = "aborted: binbcast.cu:294: GGML_ASSERT(nb10 % sizeof(src1_t) == 0) failed";
    assert!(excused("ADD_ADD(type=f32,type_addend=f16)", message));
    assert!(!excused("ADD_ADD(type=f16,type_addend=f16)", message));
    assert!(!excused("ADD_ADD(type=f32,type_addend=f16)", &message.replace("nb10", "nb11")));
}

#[test]
fn built_in_findings_say_whether_models_meet_them() {
    let silent: Vec<_> = entry::built_in().unwrap().into_iter().filter(|entry| entry.in_models.is_none()).collect();
    assert!(silent.is_empty(), "{}", silent[0].name);
}

#[test]
fn a_finding_ends_with_the_version_that_fixed_it() {
    let mut finding = Finding::catalogue(&[]).unwrap().into_iter().find(|it| it.name == "cpu-scale-needs-f32").unwrap();
    finding.fixed_in = Some("0.10.0".parse().unwrap());
    let concerns = |version: Option<&str>| {
        let versions = version.map(|version| ("ggml".to_owned(), version.to_owned())).into_iter().collect();
        finding.concerns(&Device { versions, ..Device::imagined("CPU") }, &Environment::new())
    };
    let versions = [None, Some("0.0.6441"), Some("0.9.11"), Some("0.10.0"), Some("1.0.0")];
    assert_eq!(versions.map(concerns), [true, true, true, false, false]);
}

#[test]
fn built_in_findings_name_paths_that_exist() {
    entry::built_in().unwrap().iter().for_each(|entry| entry.check_paths().unwrap());
}

#[test]
fn hip_and_musa_get_the_findings_in_shared_source() {
    let findings = Finding::catalogue(&[]).unwrap();
    let named = |name: &str| findings.iter().find(|finding| finding.name == name).unwrap();
    let concerns = |name| {
        let devices = ["CUDA", "ROCm", "MUSA", "Vulkan"].map(Device::imagined);
        devices.map(|device| named(name).concerns(&device, &Environment::new()))
    };
    assert_eq!(concerns("cuda-norm-one-pass-variance"), [true, true, true, false]);
    assert_eq!(concerns("cuda-norm-grid-limit"), [true, false, false, false]);
    assert_eq!(concerns("cuda-attention-without-tensor-cores-sums-in-f16"), [false, true, true, false]);
    let origin = |backend| named("cuda-norm-one-pass-variance").origin(&Device::imagined(backend));
    assert!(origin("ROCm").ends_with("not yet seen on ROCm") && origin("CUDA").is_empty());
}

#[test]
fn a_selector_follows_sources_and_readers() {
    let graph = case("GRAPH(nodes=[x=f32[8,4],s=scale[x,bias=1],v=view[s,ne=[4,4]],r=relu[v],y=concat[r,s]])").graph();
    let selects = |tests: &str| {
        let selector = Selector::parse(toml::from_str(&format!("ops = ['RELU']\n{tests}")).unwrap()).unwrap();
        graph.ops().any(|(node, op, _)| selector.matches(&graph, node, op.name(), 1))
    };
    for (holds, fails) in [
        ("src0.op = 'VIEW'", "src0.op = 'SCALE'"),
        ("src0.src0.bias = 1", "src0.bias = 1"),
        ("src0.src0.src0.op = 'NONE'", "src0.src0.src0.src0.present = true"),
        ("src0.src0.readers = 2", "dst.readers = 2"),
        ("reader.op = 'CONCAT'", "reader.reader.op = 'CONCAT'"),
        ("src0.ne0 = { below = 'reader.src1.ne0' }", "src0.op = 'src0.src0.op'"),
    ] {
        assert!(selects(holds) && !selects(fails), "{holds}");
    }
}

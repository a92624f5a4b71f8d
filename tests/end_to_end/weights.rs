//! `--model`, on a small GGUF file.

#[path = "../fixtures/gguf.rs"]
pub mod gguf;

use tempfile::TempDir;

use crate::command::{Run, command};

crate::tests![
    a_model_is_reported_by_tensor,
    one_changed_weight_changes_the_cases_of_its_tensor_alone,
    a_fault_is_named_by_tensor_and_can_be_repeated,
    what_a_gpu_declined_is_listed_with_f32_required_and_without,
    a_variant_that_left_a_large_tensor_out_is_no_remark,
    a_damaged_model_is_refused,
    a_tensor_of_an_unknown_type_is_a_gap,
    an_empty_tensor_is_only_named,
    ollamas_mxfp4_runs,
];

fn saved(bytes: &[u8]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("my model.gguf"), bytes).unwrap();
    folder
}

fn run_in(folder: &TempDir, flags: &str) -> Run {
    let mut command = command(&format!("{flags} -b CPU --variant default --prefill 20 --model"));
    Run::of(command.arg("my model.gguf").current_dir(folder))
}

fn a_model_is_reported_by_tensor() {
    let folder = saved(&gguf::file(&[], &gguf::small_model()));
    let expected = "By tensor, on CPU:\n  attn_norm, f32, all 3 layers: pass\n  attn_v, f16, all 3 layers: pass\n  \
                    ffn_up_exps, q8_0, all 3 layers: pass\n  token_embd, q8_0: pass\n  \
                    token_embd as output, q8_0: pass\n\
                    Declined by CPU: none\n";
    let supported = expected.replace("pass", "supported");
    for (mode, expected) in [("test", expected), ("--output markdown", expected), ("support", &supported)] {
        let out = run_in(&folder, mode).exits(0).out;
        assert!(out.contains(expected), "{out}");
        assert!(out.contains("ggml-conform audit -- llama-completion -m 'my model.gguf' -p "), "{out}");
    }
}

fn one_changed_weight_changes_the_cases_of_its_tensor_alone() {
    let mut tensors = gguf::small_model();
    let rows = |tensors: &[_]| run_in(&saved(&gguf::file(&[], tensors)), "--output csv").exits(0).rows();
    let before = rows(&tensors);
    tensors[5].bytes[1] ^= 0x80;
    let changed = before.iter().zip(rows(&tensors)).filter(|(old, new)| old["output_hash"] != new["output_hash"]);
    let names: Vec<&str> = changed.map(|(row, _)| row["op_params"].rsplit('=').next().unwrap()).collect();
    assert_eq!(names, ["blk.1.attn_v.weight"; 2]);
}

/// The CPU backend rounds the activations to the weights' type although F32 is required.
fn a_fault_is_named_by_tensor_and_can_be_repeated() {
    let folder = saved(&gguf::file(&[], &gguf::small_model()));
    let out = run_in(&folder, "--suite full -p blk.[02].attn_v --strict").exits(1).out;
    let line = out.lines().find(|line| line.starts_with("  attn_v, f16, layers 0, 2: fail")).expect(&out);
    assert!(line.ends_with("in decode and prefill with F32 required"), "{line}");

    let words = shlex::split(out.lines().find_map(|line| line.strip_prefix("  repeat: ggml-conform")).unwrap());
    let again = Run::of(command("").args(words.unwrap()).current_dir(&folder)).exits(1).out;
    assert!(out.contains(again.lines().find(|line| line.contains("worst")).unwrap()), "{again}");
}

fn what_a_gpu_declined_is_listed_with_f32_required_and_without() {
    let mut csv = "backend_name,backend_reg_name,op_name,op_params,verdict,error_message\n".to_owned();
    for (params, verdict) in [
        ("n=1,tensor=blk.0.attn_v.weight", "pass"),
        ("n=9,tensor=blk.0.attn_v.weight", "unsupported"),
        ("n=1,tensor=blk.0.attn_k.weight", "pass"),
        ("n=1,prec_acc=f32,prec_src=f32,tensor=blk.0.attn_k.weight", "unsupported"),
    ] {
        csv += &format!("CUDA0,CUDA,MUL_MAT,\"type_a=f16,{params}\",{verdict},declined\n");
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, csv).unwrap();
    let out = Run::of(command("report").arg(file.path())).out;
    let on_the_cpu = "and so run on the CPU even if all layers are offloaded";
    let expected = format!(
        "Declined by CUDA0, {on_the_cpu}:\n  attn_v, f16, layer 0: declined in prefill\n\
         Not a fault: where a program requires F32 precision of a product, CUDA0 declines it for attn_k\n"
    );
    assert!(out.contains(&expected) && out.contains("attn_k, f16, layer 0: supported\n"), "{out}");
}

fn a_variant_that_left_a_large_tensor_out_is_no_remark() {
    let mut csv = "backend_name,op_name,op_params,variant,verdict,nmse\n".to_owned();
    for (tensor, nmse) in [("attn_v", ""), ("attn_k", "1e-3")] {
        let case = format!("CPU,MUL_MAT,\"type_a=f16,n=1,tensor=blk.0.{tensor}.weight\"");
        csv += &format!("{case},default,pass,1e-7\n{case},threads-3,inconclusive,{nmse}\n");
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, csv).unwrap();
    let out = Run::of(command("report").arg(file.path())).out;
    let expected = "attn_k, f16, layer 0: inconclusive under threads-3 in decode\n  attn_v, f16, layer 0: pass\n";
    assert!(out.contains(expected), "{out}");
}

fn a_damaged_model_is_refused() {
    let whole = gguf::file(&[], &gguf::small_model());
    run_in(&saved(&whole[..whole.len() / 2]), "").refuses(&["my model.gguf", "cut short", "tensor `blk.1."]);
}

fn a_tensor_of_an_unknown_type_is_a_gap() {
    let mut tensors = gguf::small_model();
    tensors.push(gguf::weights("output.weight", gguf::Q8_0, &[64, 40]));
    (tensors[5].ty, tensors[10].ty) = (999, 999);
    let folder = saved(&gguf::file(&[], &tensors));
    let gap = "skipped 2 tensors of the unknown type 999: blk.1.attn_v.weight, output.weight";
    for (flags, code) in [("", 2), ("--output markdown", 2), ("--partial", 0)] {
        let out = run_in(&folder, flags).exits(code).out;
        assert!(out.contains("unknown type 999") && out.contains("attn_v, f16, layers 0, 2: pass"), "{out}");
        assert!(!out.contains("token_embd as output"), "{out}");
    }
    assert!(run_in(&folder, "--output json").exits(2).out.contains(gap));
    for (flags, code) in [("-p attn_v", 2), ("-p ,n=1,", 2), ("-p blk.0", 0), ("-p type_a=f16", 0), ("-o GET_ROWS", 0)]
    {
        run_in(&folder, &format!("--suite quick {flags}")).exits(code);
    }
    run_in(&folder, "-o MUL_MAT(tensor=output.weight)").refuses(&["`output.weight`", "unknown type 999"]);
}

fn an_empty_tensor_is_only_named() {
    let tensors = [gguf::weights("blk.0.ffn_up.weight", gguf::F16, &[64, 0]), gguf::small_model().remove(0)];
    let err = run_in(&saved(&gguf::file(&[], &tensors)), "").exits(0).err;
    assert!(err.contains("1 tensor with a dimension of 0: blk.0.ffn_up.weight"), "{err}");
}

fn ollamas_mxfp4_runs() {
    let block = |index: u8| [120].into_iter().chain((0..16).map(move |byte| index.wrapping_mul(37) ^ (byte * 13)));
    let (name, bytes) = ("blk.0.ffn_up_exps.weight".to_owned(), (0..2 * 16 * 4).flat_map(block).collect());
    let file = gguf::file(&[], &[gguf::Weights { name, ty: 4, shape: vec![64, 16, 4], bytes }]);
    let out = run_in(&saved(&file), "").exits(0).out;
    assert!(out.contains("ffn_up_exps, mxfp4, ") && out.contains(": pass"), "{out}");
}

//! What a Vulkan device can do. ggml-vulkan tells that only in a line of its log.

use std::sync::Mutex;

const PREFIX: &str = "ggml_vulkan: ";

static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Keeps `line` if it describes a device.
pub fn note(line: &str) {
    if line.starts_with(PREFIX) && line.contains(" | fp16: ") {
        LINES.lock().expect("no holder panics").push(line.to_owned());
    }
}

/// Those of the device at `index`.
pub fn features(index: usize) -> Vec<String> {
    let (lines, start) = (LINES.lock().expect("no holder panics"), format!("{PREFIX}{index} = "));
    features_in(lines.iter().find(|line| line.starts_with(&start)).map_or("", String::as_str))
}

/// A device that does not tell of matrix cores is taken to have none.
fn features_in(line: &str) -> Vec<String> {
    let value = |key: &str| line.trim_end().split(" | ").find_map(|field| field.strip_prefix(key)?.strip_prefix(": "));
    let flags = [("fp16", "FP16"), ("bf16", "BF16"), ("int dot", "INT_DOT")];
    let flags = flags.into_iter().filter(|(key, _)| value(key).is_some_and(|value| value != "0"));
    let matrices: &[&str] = match value("matrix cores") {
        Some(kind) if kind.starts_with("NV_coopmat2") => &["COOPMAT", "NV_COOPMAT2"],
        Some(kind) if kind.starts_with("KHR_coopmat") => &["COOPMAT", "KHR_COOPMAT"],
        _ => &["NO_COOPMAT"],
    };
    flags.map(|(_, feature)| feature).chain(matrices.iter().copied()).map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn features_come_from_the_line_of_their_device() {
        note("ggml_vulkan: 0 = A (a) | uma: 0 | fp16: 1 | bf16: 1 | int dot: 1 | matrix cores: NV_coopmat2v\n");
        note("ggml_vulkan: 1 = B (b) | uma: 1 | fp16: dot2 | bf16: 0 | int dot: 0 | matrix cores: KHR_coopmat\n");
        note("ggml_vulkan: 2 = C (c) | uma: 1 | fp16: 0 | warp size: 8 | matrix cores: none\n");
        let expected =
            ["FP16 BF16 INT_DOT COOPMAT NV_COOPMAT2", "FP16 COOPMAT KHR_COOPMAT", "NO_COOPMAT", "NO_COOPMAT"];
        assert_eq!([0, 1, 2, 3].map(|index| features(index).join(" ")), expected);
    }
}

//! The memory limit of a Linux control group, of version 1 or 2.

use std::path::Path;

/// The lowest limit of this process's group and of those above it.
pub fn memory_limit() -> Option<usize> {
    let read = |path| std::fs::read_to_string(path).ok();
    lowest_limit(&read("/proc/self/cgroup")?, &read("/proc/self/mountinfo")?)
}

fn lowest_limit(groups: &str, mounts: &str) -> Option<usize> {
    let has_memory = |list: &str| list.split(',').any(|item| item == "memory");
    let group_with = |is_wanted: &dyn Fn(&str) -> bool| {
        let mut entries = groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        entries.find(|(controllers, _)| is_wanted(controllers)).map(|(_, group)| Path::new(group))
    };
    let limit_under = |mount: &str| {
        let (place, kind) = mount.split_once(" - ")?;
        let (group, file) = match kind.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup2", ..] => (group_with(&str::is_empty)?, "memory.max"),
            ["cgroup", _, options] if has_memory(options) => (group_with(&has_memory)?, "memory.limit_in_bytes"),
            _ => return None,
        };
        let [_, _, _, root, folder, ..] = place.split(' ').collect::<Vec<_>>()[..] else { return None };
        // A container has only its own part of the tree.
        let groups = group.strip_prefix(root).unwrap_or(Path::new("")).ancestors();
        let texts = groups.filter_map(|group| std::fs::read_to_string(Path::new(folder).join(group).join(file)).ok());
        texts.filter_map(|text| text.trim().parse().ok()).min()
    };
    mounts.lines().filter_map(limit_under).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_is_the_lowest_from_the_own_group_up() {
        let folder = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("jobs/memory.max", "700"),
            ("jobs/mine/memory.max", "max"),
            ("jobs/other/memory.max", "100"),
            ("memory.limit_in_bytes", "900"),
            ("jobs/mine/memory.limit_in_bytes", "500"),
        ] {
            let path = folder.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, format!("{limit}\n")).unwrap();
        }
        let limit = |groups, root: &str, kind: &str| {
            lowest_limit(groups, &format!("40 36 0:36 {root} {} rw shared:9 - {kind}", folder.path().display()))
        };
        let (first, second) = ("cgroup cgroup rw,memory", "cgroup2 cgroup2 rw");
        assert_eq!(limit("0::/jobs/mine", "/", second), Some(700));
        assert_eq!(limit("0::/", "/", second), None);
        assert_eq!(limit("5:cpu:/\n4:memory:/jobs/mine\n0::/", "/", first), Some(500));
        assert_eq!(limit("4:memory:/docker/1", "/docker/1", first), Some(900));
        assert_eq!(limit("4:memory:/jobs/mine", "/", "cgroup cgroup rw,cpu"), None);
    }
}

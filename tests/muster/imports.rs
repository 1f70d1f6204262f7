//! Holds the modules to the arrows in `docs/architecture.md`.

use std::{collections::BTreeSet, fs, path::Path};

/// Each module, and what it may import besides all that those may, `types` and `config`.
const ARROWS: &[(&str, &[&str])] = &[
    ("cli", &["console", "worker", "client"]),
    ("console", &["api"]),
    ("api", &["auth"]),
    ("auth", &["store"]),
    ("store", &["engine", "telemetry"]),
    ("engine", &["plan"]),
    ("plan", &["proto"]),
    ("worker", &["client", "sandbox", "connector", "git"]),
    ("client", &["proto", "telemetry"]),
    ("telemetry", &[]),
    ("connector", &[]),
    ("git", &[]),
    ("sandbox", &[]),
    ("proto", &[]),
    ("config", &[]),
    ("types", &[]),
];

fn may_import(from: &str, to: &str) -> bool {
    let (_, targets) =
        ARROWS.iter().find(|(module, _)| *module == from).unwrap_or_else(|| panic!("`{from}` has no arrows"));
    from == to || to == "types" || to == "config" || targets.iter().any(|next| may_import(next, to))
}

/// Each file below `folder`: its path, how deep its module lies, and its code without comments.
fn sources(folder: &Path, depth: usize) -> Vec<(String, usize, String)> {
    let read = |path: std::path::PathBuf| {
        if path.is_dir() {
            return sources(&path, depth + 1);
        }
        let text = fs::read_to_string(&path).unwrap();
        let code: Vec<_> = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
        vec![(path.display().to_string(), depth + usize::from(!path.ends_with("mod.rs")), code.join("\n"))]
    };
    fs::read_dir(folder).unwrap().flat_map(|entry| read(entry.unwrap().path())).collect()
}

/// The first segment of every path that starts at `crate::`, within braces too.
fn imports(code: &str) -> BTreeSet<&str> {
    fn word(text: &str) -> &str {
        text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()
    }
    let mut modules = BTreeSet::new();
    for rest in code.split("crate::").skip(1) {
        modules.insert(word(rest));
        let mut depth = 0;
        for (at, c) in rest.char_indices() {
            depth += i32::from(c == '{') - i32::from(c == '}');
            match (depth, c) {
                (..=0, _) => break,
                (1, '{' | ',') => drop(modules.insert(word(&rest[at + 1..]))),
                _ => {}
            }
        }
    }
    modules.remove("");
    modules
}

fn src() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/src"))
}

#[test]
fn the_scan_finds_imports_however_they_are_written() {
    let code = "use crate::{\n  api::{self, x},\n  store,\n};\nfn f() { crate::cli::main(a, b) }";
    assert_eq!(Vec::from_iter(imports(code)), ["api", "cli", "store"]);
    assert!(may_import("api", "proto") && !may_import("engine", "store") && !may_import("worker", "api"));
}

#[test]
fn nothing_imports_against_the_arrows() {
    for folder in fs::read_dir(src()).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()) {
        let module = folder.file_name().unwrap().to_str().unwrap();
        for (file, depth, code) in sources(&folder, 1) {
            assert!(
                !code.contains(&"super::".repeat(depth.max(2))) || depth == 1,
                "{file} reaches the crate's root by `super`"
            );
            for import in imports(&code) {
                assert!(may_import(module, import), "{file} imports `{import}`");
                let behind_the_api = matches!(import, "auth" | "store" | "engine");
                assert!(module != "cli" || !behind_the_api, "{file} must reach `{import}` by gRPC");
            }
        }
    }
}

#[test]
fn the_engine_has_no_io_clock_randomness_or_proto_types() {
    for (file, _, code) in sources(&src().join("engine"), 1) {
        for word in [
            "tokio",
            "async ",
            "std::fs",
            "std::io",
            "TcpStream",
            "SystemTime",
            "Instant",
            "now_v7",
            "generate()",
            "proto::",
        ] {
            assert!(!code.contains(word), "{file} uses `{word}`");
        }
    }
}

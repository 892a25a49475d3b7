//! Jobs written straight against the guest contract, which can do what no SDK would.

use std::path::PathBuf;

use shufflebox_protocol::description::{Description, StageDescription};
use wit_component::{StringEncoding, embed_component_metadata};
use wit_parser::Resolve;

use crate::{Scratch, root};

/// A one-stage job, given as function bodies in the WebAssembly text format.
///
/// Each body has a local `$i`, and may use:
///
/// - the imports `$emit`, `$count`, `$log` and `$fail`, and `$clock`, `$random` and `$poll` of preview 1;
/// - `$read_all`, and `$emit_one`, which emits `("k", 1)`;
/// - that pair's key at 256 with its end at 260, and its value at 264 with its end at 268;
/// - the bytes from 512 to 4096, as it likes.
#[derive(Clone, Default)]
pub struct Handmade {
    /// The description of the job's only stage.
    pub stage: StageDescription,
    /// The body of the exported `map`.
    pub map: String,
    /// The body of the exported `reduce`. Without one, the stage has no reducer.
    pub reduce: Option<String>,
    /// More imports of the module.
    pub imports: String,
    /// More functions, data or other items of the module.
    pub items: String,
    /// WIT that defines the world `extra`, for imports beyond the job's world.
    pub wit: Option<String>,
}

impl Handmade {
    /// A job whose `map` has this body.
    pub fn mapping(body: impl Into<String>) -> Self {
        Self { map: body.into(), ..Self::default() }
    }

    /// Gives it a reducer with this body.
    pub fn reducing(self, body: impl Into<String>) -> Self {
        Self { reduce: Some(body.into()), ..self }
    }

    /// Adds imports, which the bodies may call.
    pub fn importing(self, imports: impl Into<String>) -> Self {
        Self { imports: imports.into(), ..self }
    }

    /// Adds items to the module.
    pub fn with(self, items: impl Into<String>) -> Self {
        Self { items: items.into(), ..self }
    }

    /// Writes the job as a core WebAssembly module with its WIT world embedded, and returns the file's path.
    pub fn save(&self, scratch: &Scratch, name: &str) -> PathBuf {
        let mut module = wat::parse_str(self.text()).unwrap();
        let job = std::fs::read_to_string(root().join("wit/job.wit")).unwrap();
        for (wit, world) in [(&job, "job")].into_iter().chain(self.wit.iter().map(|wit| (wit, "extra"))) {
            let mut resolve = Resolve::new();
            let package = resolve.push_str("world.wit", wit).unwrap();
            let world = resolve.select_world(&[package], Some(world)).unwrap();
            embed_component_metadata(&mut module, &resolve, world, StringEncoding::UTF8).unwrap();
        }
        scratch.write(format!("{name}.wasm"), module)
    }

    fn text(&self) -> String {
        let stage = StageDescription { reduce: self.reduce.is_some(), ..self.stage.clone() };
        let description = Description { version: 1, stages: vec![stage], ..Description::default() };
        let description = rmp_serde::to_vec_named(&description).unwrap();
        let (length, description) = (description.len(), data(&description));
        let (Self { map, imports, items, .. }, reduce) = (self, self.reduce.as_deref().unwrap_or_default());
        let [emit, groups] = [14, 15].map(|count| "i32 ".repeat(count));
        format!(
            r#"(module
            (import "shufflebox:job/host@1.0.0" "read-records" (func $read_records (param i32)))
            (import "shufflebox:job/host@1.0.0" "read-groups" (func $read_groups (param i32)))
            (import "shufflebox:job/host@1.0.0" "emit" (func $emit (param {emit})))
            (import "shufflebox:job/host@1.0.0" "count" (func $count (param i32 i32 i64)))
            (import "shufflebox:job/host@1.0.0" "log" (func $log (param i32 i32)))
            (import "shufflebox:job/host@1.0.0" "fail" (func $fail (param i32 i32 i32 i32 i32 i32)))
            (import "wasi_snapshot_preview1" "clock_time_get" (func $clock (param i32 i64 i32) (result i32)))
            (import "wasi_snapshot_preview1" "random_get" (func $random (param i32 i32) (result i32)))
            (import "wasi_snapshot_preview1" "poll_oneoff" (func $poll (param i32 i32 i32 i32) (result i32)))
            {imports}
            (memory (export "memory") 64)
            (data (i32.const 256) "\02k\00\00\03\00\00\00\01\00\00\00\01\00\00\00")
            (data (i32.const 4096) "{description}")
            (global $heap (mut i32) (i32.const 0x100000))
            (func (export "cabi_realloc") (param i32 i32 i32 i32) (result i32)
                (global.get $heap)
                (global.set $heap (i32.and (i32.add (global.get $heap) (i32.add (local.get 3) (i32.const 15))) (i32.const -16))))
            (func $read_all (loop (call $read_records (i32.const 64)) (br_if 0 (i32.load8_u (i32.const 64)))))
            (func $emit_one {emit_one})
            (func (export "describe") (param i32 i32) (result i32)
                (i32.store (i32.const 8) (i32.const 4096)) (i32.store (i32.const 12) (i32.const {length})) (i32.const 8))
            (func $map (export "map") (param i32 i32) (local $i i32) {map})
            (func (export "combine") (param {groups}) (result i32) unreachable)
            (func $reduce (export "reduce") (param i32 i32) (local $i i32) {reduce})
            {items})"#,
            emit_one = emit_but(&[]),
        )
    }
}

/// A call of `$emit` for `("k", 1)`, with the arguments at some indexes changed.
pub fn emit_but(changes: &[(usize, i32)]) -> String {
    let mut arguments = [256, 3, 260, 1, 0, 0, 0, 0, 264, 1, 268, 1, 0, 0];
    changes.iter().for_each(|&(index, value)| arguments[index] = value);
    call("$emit", &arguments)
}

/// A call whose arguments are all constant.
pub fn call(function: &str, arguments: &[i32]) -> String {
    format!("(call {function}{})", arguments.iter().map(|n| format!(" (i32.const {n})")).collect::<String>())
}

/// Bytes as the content of a string in the text format.
pub fn data(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("\\{byte:02x}")).collect()
}

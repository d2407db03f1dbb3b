//! The shim in a real program, over a driver that prints the work that reaches it.

#[path = "../support/mod.rs"]
#[allow(dead_code)]
mod support;

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use tempfile::TempDir;

struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let driver = folder.path().join("libcuda.so.1");
        support::stand_in("shim/driver.c", &["-Wl,-Bsymbolic,-soname,libcuda.so.1"], &driver);
        let machine = Self(folder);
        machine.build("program", "program", &[]);
        machine
    }

    /// Builds one of the C files beside this one, linked to the driver.
    fn build(&self, source: &str, name: &str, flags: &[&str]) -> String {
        let (mut cc, built) = (Command::new("cc"), self.0.path().join(name));
        cc.args(flags).arg(format!("{}/tests/shim/{source}.c", env!("CARGO_MANIFEST_DIR")));
        assert!(
            cc.arg(self.0.path().join("libcuda.so.1")).args(["-ldl", "-o"]).arg(&built).status().unwrap().success()
        );
        built.display().to_string()
    }

    /// The program, as the child of `env` with these arguments.
    fn run(&self, flags: &[&str], env: &[&str]) -> Program {
        let mut run = support::partita(&["run", "--device", "cuda:0"]);
        run.args(flags).args(["--", "env"]).args(env).arg(self.0.path().join("program"));
        run.env("LD_LIBRARY_PATH", self.0.path()).env("PARTITA_STATE_DIR", self.0.path().join("state"));
        let mut child = run.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Program(BufReader::new(child.stdout.take().unwrap()), child)
    }
}

struct Program(BufReader<ChildStdout>, Child);

impl Program {
    fn ask(&mut self, way: &str) -> String {
        writeln!(self.1.stdin.as_ref().unwrap(), "{way}").unwrap();
        self.line()
    }

    fn line(&mut self) -> String {
        let mut answer = String::new();
        self.0.read_line(&mut answer).unwrap();
        answer.trim().to_owned()
    }

    fn stderr(mut self) -> String {
        assert!(self.1.wait().unwrap().success());
        let mut text = String::new();
        self.1.stderr.take().unwrap().read_to_string(&mut text).unwrap();
        text
    }
}

#[test]
fn every_way_to_the_driver_leads_through_the_fence_and_back() {
    let machine = Machine::new();
    let mut program = machine.run(&["--units", "16"], &[]);
    assert_eq!(program.ask("count"), "18");
    assert_eq!(program.ask("linked"), "fence:3 record:7 await:100 run:100 record:100 await:7");
    for way in ["dlsym", "next", "asked"] {
        assert_eq!(program.ask(way), "record:1 await:101 run:101 record:101 await:1", "{way}");
    }
    assert_eq!(program.ask("per-thread"), "record:2 await:102 run:102 record:102 await:2");
    assert_eq!(program.ask("missing"), "named");
    assert_eq!(program.ask("newer"), "failed");
    assert!(program.stderr().contains("a call that Partita cannot follow"));
}

#[test]
fn a_captured_stream_follows_only_its_last_node() {
    let machine = Machine::new();
    let mut program = machine.run(&["--units", "16"], &[]);
    program.ask("capture");
    assert_eq!(program.ask("linked"), "fence:3 record:7 await:100 run:100 record:100 await:7 only-after100:7");
}

#[test]
fn a_child_forked_before_any_work_is_held_too() {
    let machine = Machine::new();
    let mut program = machine.run(&["--units", "16"], &[]);
    assert_eq!([program.ask("find"), program.ask("fork")], ["", ""]);
    assert_eq!(program.ask("linked"), "fence:3 record:7 await:100 run:100 record:100 await:7");
    assert_eq!(program.ask("stream-count"), "18");
}

#[test]
fn copies_within_the_device_take_the_detour_and_those_that_wait_for_the_host_do_not() {
    let machine = Machine::new();
    let mut program = machine.run(&["--units", "16"], &[]);
    assert_eq!(program.ask("attributed"), "fence:3 record:7 await:100 copy:100 record:100 await:7");
    for way in ["copy-2-2", "plane-2-0", "plane-4-2", "arrays"] {
        let there_and_back = "record:1 await:101 record:101 await:1 copy record:1 await:101 record:101 await:1";
        assert_eq!(program.ask(way), there_and_back, "{way}");
    }
    for way in ["copy-1-2", "copy-2-9", "plane-1-0", "plane-4-9"] {
        assert_eq!(program.ask(way), "copy", "{way}");
    }
}

#[test]
fn the_newest_calls_for_nodes_and_resources_keep_to_the_fence() {
    let machine = Machine::new();
    let mut program = machine.run(&["--units", "16"], &[]);
    assert_eq!([program.ask("node"), program.ask("stream-count")], ["fence:3 node-in:2", "18"]);
}

#[test]
fn a_library_that_binds_past_the_shim_is_held_too() {
    let machine = Machine::new();
    machine.build("deep", "deep.so", &["-shared", "-fPIC"]);
    let mut program = machine.run(&["--units", "16"], &[]);
    assert_eq!(program.ask("deep-linked"), "fence:3 record:1 await:100 run:100 record:100 await:1");
    for way in ["deep-dlsym", "deep-asked", "dlsym", "asked"] {
        assert_eq!(program.ask(way), "record:1 await:100 run:100 record:100 await:1", "{way}");
    }
    assert_eq!(program.ask("deep-newer"), "failed");
    assert!(!program.stderr().contains("RTLD_DEEPBIND"));
}

#[test]
fn libraries_load_as_alone_unless_they_are_another_way_to_the_gpu() {
    let machine = Machine::new();
    for name in ["libnvidia-opencl.so.1", "libEGL_nvidia.so.0"] {
        machine.build("deep", name, &["-shared", "-fPIC"]);
    }
    for (way, answer, told) in [
        ("beside", "found", ""),
        ("libnvidia-opencl.so.1", "refused by partita run", "OpenCL"),
        ("libEGL_nvidia.so.0", "found", "graphics"),
        ("apart", "found", "dlmopen"),
    ] {
        let mut program = machine.run(&["--batch"], &[]);
        assert!(program.ask(way).contains(answer), "{way}");
        let notes = program.stderr();
        assert!(notes.contains(told) && notes.is_empty() == told.is_empty(), "{way}: {notes}");
    }
}

#[test]
fn a_child_with_another_environment_is_held_however_it_starts() {
    let machine = Machine::new();
    let parent = machine.build("parent", "parent", &["-pthread"]);
    let uuid = machine.run(&["--batch"], &["sh", "-c", "echo $CUDA_VISIBLE_DEVICES"]).line();
    assert!(uuid.starts_with("GPU-"), "{uuid}");
    let ways = "execve execvpe execle execveat fexecve vfork posix_spawn posix_spawnp execv execvp execl execlp";
    for way in ways.split(' ').chain(["system", "popen"]) {
        let mut program = machine.run(&["--units", "16"], &[&parent, way]);
        assert_eq!(program.line(), format!("1 2 3 4 5 6 7 8 {uuid} state libm.so.6"), "{way}");
        assert_eq!(program.ask("linked"), "fence:3 record:7 await:100 run:100 record:100 await:7", "{way}");
        program.stderr();
    }
}

#[test]
fn an_environment_of_any_size_is_mended() {
    let machine = Machine::new();
    for count in [0, 230, 1000, 8000, 12_000] {
        let script = format!("exec env -i $(seq -f %.0f= {count}) printenv");
        let lines: Vec<_> =
            machine.run(&["--batch"], &["sh", "-c", &script]).0.by_ref().lines().map(Result::unwrap).collect();
        assert_eq!(lines.iter().filter(|line| line.ends_with('=')).count(), count);
        assert!(lines.contains(&"PARTITA_CLASS=batch".into()) && lines.last().unwrap().contains("libpartita_shim"));
    }
}

#[test]
fn a_program_with_a_sanitizer_starts_and_is_held() {
    let machine = Machine::new();
    for linking in ["-rdynamic", "-static-libasan"] {
        // Newer kernels can put a movable program where the sanitizer wants its heap.
        machine.build("program", "program", &["-fsanitize=address", "-no-pie", linking]);
        let mut program = machine.run(&["--units", "16"], &["ASAN_OPTIONS=detect_leaks=0"]);
        assert_eq!(program.ask("linked"), "fence:3 record:7 await:100 run:100 record:100 await:7", "{linking}");
    }
}

#[test]
fn a_twin_takes_over_only_on_the_stream_that_last_ran_the_graph() {
    let machine = Machine::new();
    let (mut batch, mut urgent) = (machine.run(&["--batch"], &[]), machine.run(&["--urgent"], &[]));
    assert_eq!(["instantiate", "graph-7", "destroy-7"].map(|way| batch.ask(way)), ["", "graph200:7", ""]);
    urgent.ask("linked");
    // Stream 7 may still be running the graph, and only the driver's own executable waits for that.
    assert!(batch.ask("graph-8").ends_with(":8 graph200:8"));
    assert_eq!(batch.ask("graph-8"), "graph201:8");
}

#[test]
fn yield_points_come_with_a_neighbour_and_hold_during_its_requests() {
    let machine = Machine::new();
    let (mut batch, mut urgent) =
        (machine.run(&["--batch", "--yield-every", "2"], &[]), machine.run(&["--urgent"], &[]));
    assert_eq!([batch.ask("linked"), batch.ask("count")], ["run:7", "90"]);
    assert_eq!(urgent.ask("linked"), "run:7 record:7");
    let mut comes = |wanted: &str, mut meanwhile: Box<dyn FnMut() + '_>| {
        let seen = (0..100_000).any(|_| {
            meanwhile();
            let mut pair = [batch.ask("per-thread"), batch.ask("per-thread")];
            pair.sort();
            pair == [wanted, "run:2"]
        });
        assert!(seen, "{wanted}");
    };
    comes("pause:2 run:2", Box::new(|| drop(urgent.ask("linked"))));
    comes("pass:2 run:2", Box::new(|| drop(urgent.ask("wait"))));
    assert_eq!(urgent.stderr(), "");
    comes("run:2", Box::new(|| std::thread::sleep(std::time::Duration::from_millis(1))));
    assert_eq!(batch.stderr(), "");
}

#[test]
fn units_are_refused_under_a_thread_percentage() {
    let machine = Machine::new();
    let mut run = support::partita(&["run", "--device", "cuda:0", "--units", "16", "--", "true"]);
    run.env("LD_LIBRARY_PATH", machine.0.path()).env("PARTITA_STATE_DIR", machine.0.path().join("state"));
    let (code, message) = support::refusal(run.env("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", "50"));
    assert!(code == 1 && message.contains("lets kernels out"), "{message}");
}

#[test]
fn a_program_that_has_spoilt_its_orders_fails_and_says_why() {
    let machine = Machine::new();
    for (env, way, cause) in [(&[][..], "forget", "has lost"), (&["PARTITA_PIECES=99"], "none", "lacks the units")] {
        let mut program = machine.run(&["--units", "16"], env);
        assert_eq!([program.ask(way), program.ask("linked")], ["", "failed"]);
        assert!(program.stderr().contains(cause));
    }
}

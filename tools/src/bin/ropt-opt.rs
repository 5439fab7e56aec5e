fn main() -> std::process::ExitCode {
    let a: Vec<String> = std::env::args().collect();
    ropt::run_tool(|| {
        let c = ropt::Compiler::new()?;
        let mut m = c.read(&a[1])?;
        for s in c.pipeline(&a[2])?.steps() {
            let t = std::time::Instant::now();
            s.run(&mut m)?;
            if a.len() > 3 {
                eprintln!("{:8.1?} {}", t.elapsed(), s.name());
            }
        }
        println!("{m}");
        Ok(())
    })
}

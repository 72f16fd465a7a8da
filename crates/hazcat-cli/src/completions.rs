//! `hazcat completions`.

use anyhow::Result;
use clap::CommandFactory;

use crate::output;

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = "Examples:
  source <(hazcat completions bash)
  hazcat completions fish > ~/.config/fish/completions/hazcat.fish")]
pub struct Args {
    shell: clap_complete::Shell,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut crate::Command::command(), "hazcat", &mut script);
        output::print(String::from_utf8(script)?.trim_end())
    }
}

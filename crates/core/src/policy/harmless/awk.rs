//! An awk program writes through `system`, or through a pipe or a redirection of `print`, `printf` or `getline`.

use super::FILES;

pub fn only_reads(mut args: &[&str]) -> bool {
    loop {
        args = match args {
            ["-F" | "-v", FILES, ..] | [FILES, ..] | [] => return false,
            ["-F" | "-v", _, rest @ ..] => rest,
            [option, rest @ ..] if option.starts_with("-F") || option.starts_with("-v") => rest,
            // gawk takes a file under /inet for a network connection.
            [program, ..] => {
                return is_harmless(program) && !args.iter().any(|arg| arg.starts_with('-') || arg.contains("/inet"));
            }
        };
    }
}

/// Strings and patterns are not told from code, so a doubtful program counts as a write.
fn is_harmless(program: &str) -> bool {
    // With `@`, gawk loads code and calls functions by name.
    let escapes = ["system", "getline", "@", "\\\n"].iter().any(|word| program.contains(word));
    let after_print = program.split_once("print").map_or("", |(_, rest)| rest);
    !escapes && !after_print.replace(">=", "").replace("||", "").contains(['>', '|'])
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_program_that_only_prints_is_a_read() {
        super::super::check(
            &[
                "awk '{print $1}' f",
                "awk -F: -v n=3 'NR>n && /a|b/ {print $1, $3}' src/*.txt",
                "awk -F '|' '{ if ($2 > 1) sum += $2 } END { printf \"%d\\n\", sum }'",
                "awk 'NR>=10 && NR<=20' f",
            ],
            &[
                "awk 'BEGIN{system(\"rm x\")}'",
                "awk '{print > \"out\"}' f",
                "awk '{print $1 >> $2}' f",
                "awk '{printf(\"a;}\") > \"out\"}' f",
                "awk '{print | \"sh\"}' f",
                "awk '{print |& \"sh\"}' f",
                "awk 'BEGIN{\"rm x\" | getline}'",
                "gawk 'BEGIN{f=\"sys\" \"tem\"; @f(\"rm x\")}'",
                "gawk -i inplace '{print}' f",
                "gawk -o '{print}' f",
                "awk -f script f",
                "awk -F a* '{print}'",
                "awk a*",
                "awk \"$PROGRAM\" f",
            ],
        );
    }
}

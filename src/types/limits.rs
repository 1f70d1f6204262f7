//! The stated limits. Past one, a request is refused by name and nothing is stored.

use std::time::Duration;

use super::Money;

pub const MIB: usize = 1 << 20;

/// A mission, after its YAML aliases are expanded.
pub const DEFINITION_BYTES: usize = 8 * MIB;
/// In a definition, and in one request or all the JSON that one step reads. [`tally`](super::tally) counts them.
pub const DEFINITION_VALUES: usize = 1_000_000;
pub const VALUES: usize = 2_000_000;
/// Fewer, since several deliveries are looked at together.
pub const WEBHOOK_VALUES: usize = 250_000;
/// All the expressions of one definition, which take seconds for each MiB to parse.
pub const DEFINITION_CEL_BYTES: usize = MIB;
pub const NODES: usize = 20_000;
pub const NESTING: usize = 32;
/// A node's output, a report, a reply, or a message to an agent.
pub const OUTPUT_BYTES: usize = 16 * MIB;
/// The outputs that one reply shows, one piece of work reads, or one retry keeps.
pub const RUN_OUTPUTS_BYTES: u64 = 256 * MIB as u64;
/// In one output.
pub const FINDINGS: usize = 10_000;
/// All the parts of one checkpoint, and the expanded size of a bundle.
pub const CHECKPOINT_BYTES: u64 = 512 * MIB as u64;
/// One piece of an upload or download, and the largest part that travels inside a result.
pub const CHUNK_BYTES: usize = MIB;
/// One gRPC request: an output at its limit, with room for escaping and for inline parts.
pub const REQUEST_BYTES: usize = 64 * MIB;
/// What is kept of a checkpoint's diff in one repository. The rest is left out, with a mark.
pub const DIFF_BYTES: usize = 256 * 1024;
pub const SECRET_BYTES: usize = 64 * 1024;
/// One session blob, its key, and how many of them one job or component may have.
pub const SESSION_BYTES: usize = 8 * MIB;
pub const SESSION_KEY_BYTES: usize = 256;
pub const SESSION_KEYS: u64 = 10_000;
/// What a component says of itself, or a member of a deliverable.
pub const DESCRIPTION_BYTES: usize = 16 * 1024;
/// The members of one bank, and the jobs of one member.
pub const MEMBERS: u32 = 1_000;
/// The cap of a job, of an agent node, and of all the direct model calls of a Loop's run, where none is written.
pub const DEFAULT_BUDGET: Money = Money::dollars(20);
/// Likewise for the tokens that nothing prices, which no dollar cap would stop.
pub const DEFAULT_UNPRICED_TOKENS: u64 = 50_000_000;
/// How long one quota parks a bank. If it has not reset by then, the next turn parks it again.
pub const QUOTA_WAIT: Duration = Duration::from_hours(24);
/// From the start of a subscription's sign-in to its end.
pub const SIGN_IN_TIME: Duration = Duration::from_mins(5);
/// One attempt's transcript, and the text of one entry. What is past either is left out, with a mark.
pub const TRANSCRIPT_BYTES: usize = 16 * MIB;
pub const TRANSCRIPT_ENTRY_CHARS: usize = 32_768;
/// The longest that any duration may be.
pub const CENTURY: Duration = Duration::from_hours(100 * 366 * 24);
/// Of a ticket or a report.
pub const TITLE_CHARS: usize = 500;
/// Of a ticket or a comment.
pub const BODY_BYTES: usize = 256 * 1024;

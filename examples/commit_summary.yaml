# yaml-language-server: $schema=../src/checkrein/config/agent.schema.json
# Release notes from a repository's recent commits. Uses the first provider that has a key.
#
#   REPO=$PWD checkrein run examples/commit_summary.yaml
#   REPO=$PWD checkrein run examples/commit_summary.yaml "What changed in the last three commits?"
prompt: Summarise the last 20 commits as release notes.
system: The repository is at ".". Read the log first. Look at a commit's diff only if its message does not say what changed for users.
skills: {style: skills/style.md}
mcp:
  git:
    command: [uvx, mcp-server-git, --repository, "${REPO}"]
    cwd: ${REPO}
    allow: [git_log, git_show]  # it cannot commit, reset or check out
guardrails:
  - {type: length, max_words: 300}
limits: {max_cost_usd: 0.50, max_duration_secs: 180}

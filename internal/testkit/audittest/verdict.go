package audittest

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/testenv"
)

// ratedByEvidence are the rules that give info until there is a sign of a fault.
var ratedByEvidence = []string{"flapping", "rewrite-churn", "instance-churn", "check-flapping", "service-vanished", "agent-out-of-sync"}

// VerdictOf puts a result in a line: rule, subject, field and cause of each finding that these tests are about.
func VerdictOf(result *finding.Result) string {
	var lines []string
	for _, f := range result.Findings {
		if f.Status == finding.StatusUnchecked || f.Rule == "view-incomplete" || f.Severity == finding.Info && (f.Rule == "unexpected-service" || f.Rule == "tag-order") {
			continue
		}
		line := strings.TrimSpace(f.Rule + " " + f.Subject() + " " + f.Field)
		if f.Cause != "" {
			line += " (" + f.Cause + ")"
		}
		if f.Severity == finding.Info && slices.Contains(ratedByEvidence, f.Rule) {
			line += " [info]"
		}
		lines = append(lines, line)
	}
	slices.Sort(lines)
	return strings.Join(lines, "; ")
}

// WantVerdict checks the verdict, and gives the worst finding.
func WantVerdict(t testenv.Fataler, result *finding.Result, want string) finding.Finding {
	t.Helper()
	if got := VerdictOf(result); got != want {
		t.Fatalf("got  %q\nwant %q\n%+v", got, want, result.Findings)
	}
	if want == "" {
		return finding.Finding{}
	}
	f := result.Findings[slices.IndexFunc(result.Findings, func(f finding.Finding) bool { return f.Status != finding.StatusUnchecked })]
	if f.Message == "" || f.Advice == "" || f.Writer == "" {
		t.Fatalf("no message, advice or writer in %+v", f)
	}
	return f
}

// WantCountAndWords checks a finding's count, and that its message holds some words.
func WantCountAndWords(t testenv.Fataler, f finding.Finding, count int, words ...string) {
	t.Helper()
	if f.Count != count || slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(f.Message, w) }) {
		t.Fatalf("got count %d and %q, want %d and %q", f.Count, f.Message, count, words)
	}
}

// WhyUnchecked gives the reason for the first unchecked item that starts with the text, or "".
func WhyUnchecked(result *finding.Result, what string) string {
	for _, u := range result.Unchecked {
		if strings.HasPrefix(u.What, what) {
			return u.Why
		}
	}
	return ""
}

// FindingsOf lists a rule's findings as "SEVERITY SUBJECT FIELD".
func FindingsOf(r *finding.Result, rule string) (lines []string) {
	for _, f := range r.Findings {
		if f.Rule == rule {
			lines = append(lines, strings.TrimSpace(fmt.Sprint(f.Severity, " ", f.Subject(), " ", f.Field)))
		}
	}
	return lines
}

// FindingOf gives the worst finding of a rule, which must have one.
func FindingOf(t testing.TB, r *finding.Result, rule string) finding.Finding {
	t.Helper()
	at := slices.IndexFunc(r.Findings, func(f finding.Finding) bool { return f.Rule == rule })
	if at < 0 {
		t.Fatalf("no %s in %+v", rule, r.Findings)
	}
	return r.Findings[at]
}

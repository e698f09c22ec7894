package report

import (
	"encoding/json"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/reporttest"
	"consul-auditor/internal/testkit/testenv"
)

// uploaded has the properties that GitHub's code scanning requires, and those that it uses.
type uploaded struct {
	Schema  string `json:"$schema"`
	Version string
	Runs    []struct {
		Tool struct {
			Driver struct {
				Name  string
				Rules []struct {
					ID                                      string
					ShortDescription, FullDescription, Help struct{ Text string }
				}
			}
		}
		Invocations []struct {
			ExecutionSuccessful        bool
			ToolExecutionNotifications []struct{ Level string }
		}
		Results []struct {
			RuleID, Level       string
			Message             struct{ Text string }
			PartialFingerprints struct{ PrimaryLocationLineHash string }
			Locations           []struct {
				PhysicalLocation struct {
					ArtifactLocation struct{ URI string }
					Region           struct{ StartLine, StartColumn, EndLine, EndColumn int }
				}
			}
		}
	}
}

var unescapedLink = regexp.MustCompile(`(^|[^\\])(\\\\)*\[`)

// upload refuses what GitHub would, and gives the place of each result.
func upload(t rapid.TB, r *finding.Result) (log uploaded, uris []string) {
	rules := []RuleText{{ID: "long", Summary: "A rule", Explanation: strings.Repeat("word ", 300), Severity: finding.Info}}
	out := draw(t, SARIF, r, Options{Rules: rules})
	mustBeInert(t, out)
	testenv.Must(t, json.Unmarshal([]byte(out), &log))
	testenv.Same(t, log.Version, "2.1.0")
	run := log.Runs[0]
	rule := run.Tool.Driver.Rules[0]
	for _, text := range []string{log.Schema, run.Tool.Driver.Name, rule.ID, rule.ShortDescription.Text, rule.FullDescription.Text} {
		if text == "" || len(text) > 1024 || rule.Help.Text == "" || run.Results == nil || len(run.Results) > 25_000 {
			t.Fatalf("GitHub would refuse %.2000s", out)
		}
	}
	for _, result := range run.Results {
		place := result.Locations[0].PhysicalLocation
		_, err := url.Parse(place.ArtifactLocation.URI)
		region := place.Region
		if err != nil || min(region.StartLine, region.StartColumn, region.EndLine, region.EndColumn) < 1 ||
			result.Message.Text == "" || result.PartialFingerprints.PrimaryLocationLineHash == "" ||
			unescapedLink.MatchString(result.Message.Text) {
			t.Fatalf("%v in %+v", err, result)
		}
		testenv.Contains(t, " note warning error ", " "+result.Level+" ")
		uris = append(uris, place.ArtifactLocation.URI)
	}
	return log, uris
}

func TestSARIFHasWhatGitHubRequires(t *testing.T) {
	clean, uris := upload(t, reporttest.Clean())
	testenv.Same(t, uris, nil)
	testenv.Same(t, clean.Runs[0].Invocations[0].ExecutionSuccessful, true)

	incomplete, _ := upload(t, reporttest.Incomplete())
	testenv.Same(t, incomplete.Runs[0].Invocations[0].ExecutionSuccessful, false)
	testenv.Same(t, incomplete.Runs[0].Invocations[0].ToolExecutionNotifications[0].Level, "error")

	_, uris = upload(t, reporttest.Typical())
	testenv.Same(t, len(uris), len(reporttest.Typical().Findings))

	testenv.Property(t, func(t *rapid.T) { upload(t, reporttest.Saturated(untrustedText().Draw(t, "text"))) })
}

func TestSARIFAnnouncesWhatItCuts(t *testing.T) {
	r := reporttest.Clean()
	for range sarifResults + 1 {
		r.Findings = append(r.Findings, finding.Finding{ID: "a", Severity: finding.Info})
	}
	log, _ := upload(t, r)
	notes := log.Runs[0].Invocations[0].ToolExecutionNotifications
	testenv.Same(t, notes[len(notes)-1].Level, "warning")
}

func TestSARIFPointsAtTheSpec(t *testing.T) {
	inside, err := filepath.Abs("specs/web.yaml")
	testenv.Must(t, err)
	for source, want := range map[finding.Source]string{
		{File: "./specs/a b#1.yaml", Line: 3}: "specs/a%20b%231.yaml",
		{File: "a:b.yaml", Line: 3}:           "./a:b.yaml",
		{File: inside, Line: 3}:               "specs/web.yaml",
		{File: "/etc/web.yaml", Line: 3}:      "file:///etc/web.yaml",
		{File: "Nomad job default/web"}:       "consul-catalog/any%2Fweb",
	} {
		r := reporttest.Clean()
		r.Findings = []finding.Finding{{ID: "a", Severity: finding.Error, Service: "web", Source: source}}
		_, uris := upload(t, r)
		testenv.Same(t, uris, []string{want})
	}
}

package report

import (
	"cmp"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
	"consul-auditor/internal/timeline"
)

// turnWords are what a page and Markdown say of a turn in the life of a finding or a silence.
type turnWords struct {
	what string
	tone style
	note string
}

func wordTurn(line *timeline.Line) turnWords {
	f := line.Finding
	switch line.Turn {
	case timeline.Silenced:
		return turnWords{"silenced", plain, joinSet(": ", joinSet(" ", by(line.Silence.By), "until "+stamp(line.Silence.Until)), line.Silence.Reason)}
	case timeline.Unsilenced:
		return turnWords{"unsilenced", plain, whyEnded(line.Silence)}
	case timeline.FirstSymptom:
		return turnWords{"first symptom", style(f.Severity.String()), "the fault was first visible"}
	case timeline.Opened:
		return turnWords{"opened", style(f.Severity.String()), f.Message}
	case timeline.Raised:
		return turnWords{"raised", style(f.Severity.String()), "it got worse, or its waiver or cause ended"}
	case timeline.Told:
		return turnWords{"told", plain, line.Told.Receiver + " heard: " + line.Told.What}
	case timeline.LastSeen:
		return turnWords{"last seen", plain, f.Reason}
	default:
	}
	lasted := "after " + phrase.Duration(f.ClosedAt().Sub(f.FirstSeen))
	if f.Status == finding.StatusDropped {
		return turnWords{"dropped", plain, lasted + ": " + f.Reason}
	}
	return turnWords{"resolved", good, lasted}
}

func by(name string) string {
	if name == "" {
		return ""
	}
	return "by " + name
}

// whyEnded is "" for a silence that ran out.
func whyEnded(s *finding.Silence) string { return joinSet(": ", by(s.EndedBy), s.EndReason) }

func silenceTarget(s *finding.Silence) string {
	if s.Selector.ID == "" {
		return s.Selector.Describe()
	}
	return joinSet(" ", cmp.Or(s.Selector.Service, s.Selector.Node), s.Selector.Rule)
}

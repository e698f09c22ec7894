package timetext_test

import (
	"fmt"
	"testing"
	"time"

	"consul-auditor/internal/testkit/testenv"
	"consul-auditor/internal/timetext"
)

func TestParseTime(t *testing.T) {
	now := time.Date(2027, time.January, 2, 14, 30, 0, 0, time.UTC).In(time.FixedZone("", 11*3600))
	for text, want := range map[string]string{
		"now": "02 14:30:00", "2h": "02 12:30:00", "1d": "01 14:30:00", "2027-01-01": "01 00:00:00",
		"14:05": "02 14:05:00", "9:05": "02 09:05:00", "14:30:01": "01 14:30:01", "14:05Z": "02 14:05:00", "23:05-08:00": "02 07:05:00",
		"2027-01-01 14:05": "01 14:05:00", "2027-01-01 14:05:06Z": "01 14:05:06", "2027-01-01T14:05:06.5+01:00": "01 13:05:06",
	} {
		at, err := timetext.ParseTime(text, now)
		testenv.Must(t, err)
		testenv.Same(t, text+" is "+at.UTC().Format("02 15:04:05"), text+" is "+want)
	}
	for _, text := range []string{"", "14", "25:00", "-2h", "2027-13-01", "yesterday"} {
		_, err := timetext.ParseTime(text, now)
		testenv.Contains(t, fmt.Sprint(err), "give a while ago")
	}
}

func TestEachPrintedFormIsRead(t *testing.T) {
	now := time.Date(2027, time.January, 2, 14, 30, 0, 0, time.UTC)
	for text, want := range map[string][2]string{
		"14:05:06":                        {"2027-01-02 14:05:06", "2027-01-02 14:05:06.999999999"},
		"14:05:06 UTC":                    {"2027-01-02 14:05:06", "2027-01-02 14:05:06.999999999"},
		"2027-01-01 14:05:06 UTC":         {"2027-01-01 14:05:06", "2027-01-01 14:05:06.999999999"},
		"2027-01-01 19:35:06+05:30":       {"2027-01-01 14:05:06", "2027-01-01 14:05:06.999999999"},
		"2027-01-01T14:05:06.5Z":          {"2027-01-01 14:05:06.5", "2027-01-01 14:05:06.5"},
		"2026-12-30 14:05:06Z..14:07:00Z": {"2026-12-30 14:05:06", "2026-12-30 14:07:00.999999999"},
		"14:05:06Z (15:05:06+01:00)":      {"2027-01-02 14:05:06", "2027-01-02 14:05:06.999999999"},
		"Dec 31 23:05":                    {"2026-12-31 23:05:00", "2026-12-31 23:05:00"},
	} {
		start, err := timetext.ParseTime(text, now)
		testenv.Must(t, err)
		end, err := timetext.ParseEnd(text, now)
		testenv.Must(t, err)
		const layout = "2006-01-02 15:04:05.999999999"
		testenv.Same(t, [2]string{start.UTC().Format(layout), end.UTC().Format(layout)}, want)
	}
}

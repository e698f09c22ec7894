package daemon

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
)

var (
	zonePrefix = regexp.MustCompile(`^(?:CRON_)?TZ=(\S*)\s*`)
	// crontab takes 7 for Sunday, alone or at the end of a range. The library does not.
	sundayAsSeven = regexp.MustCompile(`(^|,)(?:([0-6])-)?7(,|$)`)
)

// ParseSchedule reads a cron expression, which is in UTC unless it starts with CRON_TZ=ZONE.
// It refuses one that would never fire, or fire without pause.
func ParseSchedule(text string) (cron.Schedule, error) {
	schedule, err := parseSchedule(strings.TrimSpace(text))
	if err != nil {
		return nil, fmt.Errorf("schedule %q: %w", text, err)
	}
	return schedule, nil
}

func parseSchedule(text string) (cron.Schedule, error) {
	zone := "UTC"
	if match := zonePrefix.FindStringSubmatch(text); match != nil {
		zone, text = match[1], text[len(match[0]):]
	}
	fields := strings.Fields(text)
	switch {
	case len(fields) == 0 || zone == "":
		return nil, errors.New(`give five fields, as in "*/15 * * * *", or "@every 15m"`)
	case len(fields) == 2 && fields[0] == "@every":
		if every, err := time.ParseDuration(fields[1]); err == nil && every < time.Second {
			return nil, errors.New("the interval must be at least 1s")
		}
	case len(fields) == 5:
		if match := sundayAsSeven.FindStringSubmatch(fields[4]); match != nil {
			sunday := "0"
			if match[2] != "" {
				sunday = match[2] + "-6,0"
			}
			fields[4] = strings.Replace(fields[4], match[0], match[1]+sunday+match[3], 1)
		}
	}
	schedule, err := cron.ParseStandard("CRON_TZ=" + zone + " " + strings.Join(fields, " "))
	if err == nil && schedule.Next(time.Now()).IsZero() {
		err = errors.New("no date ever matches it")
	}
	return schedule, err
}

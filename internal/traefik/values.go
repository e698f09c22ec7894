package traefik

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// The options, by their key after the name of a router or a service, whose values Traefik parses as it reads the tags.
var (
	numberOptions = []string{"priority", "loadbalancer.server.weight"}
	flagOptions   = []string{"tls.passthrough", "loadbalancer.passhostheader"}
)

// plainWord leaves out what may be a mask, or may stand for a value that is not known.
var plainWord = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[\w.-]+$`) })

// slipInValue gives a value of the wrong type, for which Traefik skips the instance, or nil.
func slipInValue(path []string, value string) *Slip {
	if len(path) < 4 || !slices.Contains(protocols, path[0]) || path[1] == "middlewares" {
		return nil
	}
	option := strings.Join(path[3:], ".")
	var wanted string
	switch {
	case slices.Contains(numberOptions, option) && !isNumber(value):
		wanted = "a whole number"
	case slices.Contains(flagOptions, option) && !isFlag(value):
		wanted = "true or false"
	}
	if wanted == "" || !plainWord().MatchString(value) {
		return nil
	}
	return &Slip{Fault: "a tag's " + option + " is not " + wanted, IsFatal: true}
}

func isNumber(value string) bool {
	_, asDecimal := strconv.ParseInt(value, 10, 64)
	_, byPrefix := strconv.ParseInt(value, 0, 64)
	return asDecimal == nil || byPrefix == nil
}

func isFlag(value string) bool {
	_, err := strconv.ParseBool(value)
	return err == nil
}

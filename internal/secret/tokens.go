package secret

import (
	"encoding/base64"
	"slices"
	"strings"
	"sync"

	"consul-auditor/internal/ascii"
)

// tokenFormat describes tokens that start with a fixed text.
type tokenFormat struct {
	// prefixes are apart by spaces.
	prefixes string
	// least is how many characters of the alphabet follow at least.
	least    int
	alphabet func(byte) bool
}

// The prefixes and lengths are facts from the default rules of gitleaks (https://github.com/gitleaks/gitleaks, MIT
// licence, by Zachary Rice and its contributors). A prefix that could start an ordinary name needs a long unbroken tail.
var tokenFormats = []tokenFormat{
	{"AKIA ASIA ABIA ACCA LTAI", 16, ascii.IsAlphanumeric[byte]},                     // AWS, Alibaba
	{"ABSK bedrock-api-key-", 40, isBase64},                                          // AWS Bedrock
	{"AIza", 30, isURLSafe},                                                          // Google
	{"ghp_ gho_ ghu_ ghs_ ghr_ github_pat_", 20, isURLSafe},                          // GitHub
	{"glpat- gldt- glrt- glptt- glft- glcbt-", 20, isKeyChar},                        // GitLab
	{"glffct- glimt- glagent- gloas- glsoat-", 20, isURLSafe},                        // GitLab
	{"GR1348941", 20, isURLSafe},                                                     // GitLab runners
	{"xoxa- xoxb- xoxe- xoxo- xoxp- xoxr- xoxs-", 8, isURLSafe},                      // Slack
	{"xapp-1-", 20, isURLSafe},                                                       // Slack apps
	{"hvs. hvb. hvr. atlasv1.", 20, isURLSafe},                                       // Vault, HCP Terraform
	{"s.", 24, ascii.IsAlphanumeric[byte]},                                           // Vault before 1.10
	{"sk_live_ sk_test_ sk_prod_ rk_live_ rk_test_", 10, ascii.IsAlphanumeric[byte]}, // Stripe
	{"sk-ant- sk-proj- sk-svcacct- sk-admin-", 32, isURLSafe},                        // Anthropic, OpenAI
	{"sk- pplx- hf_ api_org_", 32, ascii.IsAlphanumeric[byte]},                       // OpenAI, Perplexity, Hugging Face
	{"npm_ rubygems_ CLOJARS_ AKCp cmVmd", 36, ascii.IsAlphanumeric[byte]},           // Package stores
	{"pypi-AgE", 50, isURLSafe},                                                      // Python packages
	{"dop_v1_ doo_v1_ dor_v1_", 40, ascii.IsAlphanumeric[byte]},                      // DigitalOcean
	{"glc_ glsa_ eyJrIjoi sntrys_ sntryu_", 32, isBase64},                            // Grafana, Sentry
	{"dt0c01. SG.", 60, isKeyChar},                                                   // Dynatrace, SendGrid
	{"shpat_ shpca_ shppa_ shpss_", 32, ascii.IsAlphanumeric[byte]},                  // Shopify
	{"pscale_tkn_ pscale_oauth_ pscale_pw_", 32, isBase64},                           // PlanetScale
	{"fo1_ fm1a_ fm1r_ fm2_ ops_eyJ", 43, isBase64},                                  // Fly.io, 1Password
	{"HRKU- sha256~ tk-us- fio-u-", 40, isURLSafe},                                   // Heroku, OpenShift, Scalingo, Frame.io
	{"AGE-SECRET-KEY-1 dp.pt.", 40, ascii.IsAlphanumeric[byte]},                      // age, Doppler
	{"dapi pul- pnu_ ico- p8e- SK", 32, ascii.IsAlphanumeric[byte]},                  // Databricks, Pulumi, Prefect, Infracost, Adobe, Twilio
	{"lin_api_ ntn_ rdme_ xkeysib- EZAK EZTK", 40, ascii.IsAlphanumeric[byte]},       // Linear, Notion, ReadMe, Brevo, EasyPost
	{"PMAK- API-", 24, ascii.IsAlphanumeric[byte]},                                   // Postman, Octopus
	{"sq0atp- sgp_ shippo_live_ duffel_live_", 22, isURLSafe},                        // Square, Sourcegraph, Shippo, Duffel
	{"EAAA EAAM EAAC", 56, isURLSafe},                                                // Square, Facebook
}

// webhooks are the starts of URLs whose path is the credential.
var webhooks = []string{
	"hooks.slack.com/", "discord.com/api/webhooks/", "discordapp.com/api/webhooks/",
	"webhook.office.com/", "outlook.office.com/webhook/", "api.telegram.org/bot",
}

// A shape gives the credential that starts with its prefix, from start to rest, or an empty stretch.
type shape struct {
	prefix string
	match  func(text string, start, rest int) stretch
}

// shapes are listed under their first byte.
var shapes = sync.OnceValue(func() *[256][]shape {
	var byFirstByte [256][]shape
	add := func(match func(text string, start, rest int) stretch, prefixes ...string) {
		for _, prefix := range prefixes {
			byFirstByte[prefix[0]] = append(byFirstByte[prefix[0]], shape{prefix, match})
		}
	}
	for _, format := range tokenFormats {
		add(format.match, strings.Fields(format.prefixes)...)
	}
	add(matchWebhook, webhooks...)
	add(matchMattermostHook, "hooks/")
	add(matchJWT, "eyJ")
	add(matchPrivateKey, "-----BEGIN ")
	add(matchPasswordHash, "$apr1$", "$1$", "$2$", "$2a$", "$2b$", "$2x$", "$2y$", "$5$", "$6$", "$argon2i$", "$argon2id$", "{SHA}", "{SSHA}")
	add(matchBearer, "Bearer ", "bearer ", "BEARER ")
	add(matchBasic, "Basic ", "basic ", "BASIC ")
	return &byFirstByte
})

// findTokens finds what is a credential by its looks, under any key.
func (s *search) findTokens() {
	text, byFirstByte := s.text, shapes()
	for at := 0; at < len(text); at++ {
		if len(byFirstByte[text[at]]) == 0 || isInsideWord(text, at) {
			continue
		}
		for _, shape := range byFirstByte[text[at]] {
			if !strings.HasPrefix(text[at:], shape.prefix) {
				continue
			}
			if found := shape.match(text, at, at+len(shape.prefix)); found.start < found.end {
				s.add(found.start, found.end)
				at = found.end - 1
				break
			}
		}
	}
}

// isInsideWord does not count the letters of an escape, such as \n or %20.
func isInsideWord(text string, at int) bool {
	return at > 0 && ascii.IsAlphanumeric(text[at]) && ascii.IsAlphanumeric(text[at-1]) && !isOneOf(text, at-2, `\`) && !isOneOf(text, at-3, "%")
}

func (f tokenFormat) match(text string, start, rest int) stretch {
	end := span(text, rest, f.alphabet)
	if end-rest < f.least {
		return stretch{}
	}
	return stretch{start, span(text, end, isURLSafe)}
}

func matchWebhook(text string, _, rest int) stretch {
	end := span(text, rest, func(c byte) bool { return isURLSafe(c) || c == '/' || c == '@' || c == ':' })
	end = max(rest, spanBack(text, end, func(c byte) bool { return c == ':' }))
	// The manual's own "services/..." is no credential.
	if end-rest <= len("services/") {
		return stretch{}
	}
	return stretch{rest, end}
}

func matchMattermostHook(text string, _, rest int) stretch {
	const idLength = 26
	if span(text, rest, ascii.IsAlphanumeric) != rest+idLength {
		return stretch{}
	}
	return stretch{rest, rest + idLength}
}

// matchJWT also takes other JSON in base64 that is long enough to be a token.
func matchJWT(text string, start, rest int) stretch {
	end := span(text, rest, isKeyChar)
	length := end - rest
	isShortJSON := length < 64 && strings.Count(text[rest:end], ".") < 2
	if length < 17 || isShortJSON {
		return stretch{}
	}
	return stretch{start, end}
}

func matchPrivateKey(text string, start, rest int) stretch {
	const dashes = "-----"
	labelEnd := span(text, rest, func(c byte) bool { return ascii.IsAlphanumeric(c) || c == ' ' })
	if !strings.Contains(text[rest:labelEnd], "PRIVATE KEY") {
		return stretch{}
	}
	footer := dashes + "END " + text[rest:labelEnd] + dashes
	return stretch{start, min(indexFrom(text, labelEnd, footer)+len(footer), len(text))}
}

func matchPasswordHash(text string, start, rest int) stretch {
	end := span(text, rest, func(c byte) bool { return isBase64(c) || c == '$' })
	if strings.HasPrefix(text[start:], "$argon2") {
		end = span(text, end, func(c byte) bool { return isBase64(c) || c == '$' || c == ',' })
	}
	if end-rest < 8 {
		return stretch{}
	}
	// Compose files double each dollar sign.
	return stretch{spanBack(text, start, func(c byte) bool { return c == '$' }), end}
}

// afterBearer are words that show "bearer" to be part of a sentence or a challenge.
var afterBearer = strings.Fields("token tokens auth authentication authorization scheme header realm error and or is of")

func matchBearer(text string, start, rest int) stretch {
	rest = span(text, rest, isBlank)
	wordEnd := span(text, rest, ascii.IsLetter)
	endsWord := wordEnd == len(text) || isOneOf(text, wordEnd, " ,.=\"")
	if endsWord && slices.Contains(afterBearer, strings.ToLower(text[rest:wordEnd])) {
		return stretch{}
	}
	switch {
	case start == 0 || text[start-1] == '=':
		return stretch{rest, len(text)}
	case isQuote(text[start-1]):
		return stretch{rest, quoteBefore(text, start).end(text, rest)}
	case isOneOf(text, rest, string(blank)):
		return stretch{}
	}
	return stretch{rest, span(text, rest, isNotSpace)}
}

// matchBasic wants "user:password" in base64, since "basic" is a common word.
func matchBasic(text string, _, rest int) stretch {
	end := span(text, rest, isBase64)
	decoded, err := base64.StdEncoding.DecodeString(text[rest:end])
	user, _, paired := strings.Cut(string(decoded), ":")
	isPrintable := func(c byte) bool { return ' ' <= c && c <= '~' }
	if err != nil || !paired || span(user, 0, isPrintable) < len(user) {
		return stretch{}
	}
	return stretch{rest, end}
}

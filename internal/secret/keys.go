package secret

import (
	"slices"
	"strings"

	"consul-auditor/internal/ascii"
)

// certainty says how clearly a key names a credential.
type certainty int

const (
	harmless certainty = iota
	// likely is a key such as "auth" or "token_ci", which could be a host's or a service's name too.
	likely
	// certain is a key that ends in a word for a credential.
	certain
)

var (
	// stems name a credential even at the end of a longer word, as in "dbpassword".
	stems = strings.Fields(`password passwd passphrase passcode pwd secret token credential authorization cookie
		apikey accesskey secretkey privatekey privkey masterkey accountkey encryptionkey signingkey licensekey licencekey
		authkey appkey sharedkey sessionkey secretid secretkeybase basicauth digestauth httpauth
		proxyauth authuser requirepass masterauth dbpass`)
	// shortWords name a credential only as a whole word at the end of a key: "db_pass", but not "bypass" or "pass_rate".
	shortWords = strings.Fields(`pass pw psk creds auth bearer sig signature salt pepper hmac sas pat sessionid htpasswd`)
	// qualifiers follow a credential's name, and say which one it is or how it is written.
	qualifiers = strings.Fields(`hash value b64 base64 hex old new prod production staging dev`)
	// attributes end a key that tells about a credential and holds none: "token_ttl", "password_file".
	attributes = strings.Fields(`file filename path dir directory url uri endpoint address addr host hostname domain port
		ttl timeout expiry expires expiration lifetime age interval period rotation rotated at length len size count limit rate
		name type kind mode method scheme format algorithm alg version policy provider source backend engine store manager mount
		service server issuer audience scope realm role ref arn accessor namespace region owner team image replica cpu memory datacenter
		enabled disabled required header field param config request response prefix rule reset samesite location injection`)
	// plainKeys come before "key" where it is an index or is public.
	plainKeys = strings.Fields(`public pub routing partition shard sharding cache sort hash primary foreign unique index lookup group
		row range object kv consul lock leader config meta tag label topology idempotency dedup project metadata descriptor payload map`)
	// counts start a key that holds a number or a switch: "max_tokens", "use_password".
	counts = strings.Fields(`max min num use has is require requires enable allow`)
	// settings are values that say whether or how a credential is used.
	settings = strings.Fields(`true false yes no on off none null enabled disabled required optional
		basic bearer oauth oauth2 oidc saml ldap jwt mtls`)
)

// IsCredentialKey reports whether a meta key, a variable or a header has a name that credentials are kept under.
func IsCredentialKey(key string) bool { return judgeKey(key) != harmless }

func judgeKey(key string) certainty {
	if !hasCredentialSyllable(key) {
		return harmless
	}
	words := wordsOf(ownPart(key))
	for len(words) > 1 && slices.Contains(qualifiers, words[len(words)-1]) {
		words = words[:len(words)-1]
	}
	if len(words) == 0 {
		return harmless
	}
	last := len(words) - 1
	switch {
	case words[last] == "tokens" && slices.Contains(counts, words[0]):
		return harmless
	case namesCredentialAt(words, last):
		return certain
	case slices.Contains(shortWords, words[last]):
		return likely
	case isListed(attributes, words[last]) || slices.Contains(counts, words[0]):
		return harmless
	}
	for at := range last {
		if namesCredentialAt(words, at) {
			return likely
		}
	}
	return harmless
}

// namesCredentialAt judges one word, with the help of its neighbours.
func namesCredentialAt(words []string, at int) bool {
	word := words[at]
	if word == "key" || word == "keys" {
		isKeyID := at+1 < len(words) && words[at+1] == "id"
		return at > 0 && !slices.Contains(plainKeys, words[at-1]) && !isKeyID
	}
	isSecretID := at > 0 && words[at-1] == "secret" && word == "id"
	isAuthUsers := at > 0 && words[at-1] == "auth" && word == "users"
	if isSecretID || isAuthUsers {
		return true
	}
	if at > 0 && word == "auth" {
		return slices.Contains(stems, words[at-1]+word)
	}
	for _, stem := range stems {
		_, rest, found := strings.Cut(word, stem)
		if !found {
			continue
		}
		if rest == "" || rest == "s" || slices.Contains(qualifiers, rest) {
			return true
		}
	}
	return false
}

// isListed takes a word in the singular or the plural.
func isListed(list []string, word string) bool {
	return slices.Contains(list, word) || slices.Contains(list, strings.TrimSuffix(word, "s"))
}

// ownPart drops the start of a dotted key, which names a router or a service, perhaps "token-service".
func ownPart(key string) string {
	if strings.HasPrefix(key, "traefik.") {
		// traefik.http.routers.NAME.option
		if parts := strings.SplitN(key, ".", 5); len(parts) == 5 {
			key = parts[4]
		}
	}
	lastDot := max(strings.LastIndexByte(key, '.'), 0)
	return key[strings.LastIndexByte(key[:lastDot], '.')+1:]
}

// wordsOf gives the words of snake_case, kebab-case or camelCase in lower case, without digits.
func wordsOf(key string) []string {
	var words []string
	for start := 0; start < len(key); {
		if !ascii.IsLetter(key[start]) {
			start++
			continue
		}
		end := start + 1
		for end < len(key) && ascii.IsLetter(key[end]) && !startsWord(key, end) {
			end++
		}
		word := strings.ToLower(key[start:end])
		endsPassword := word == "word" || word == "phrase" || word == "wd"
		startsBase64 := word == "b" || word == "base"
		switch last := len(words) - 1; {
		case last >= 0 && words[last] == "pass" && endsPassword:
			words[last] += word
		case startsBase64 && strings.HasPrefix(key[end:], "64"):
			words = append(words, word+"64")
		default:
			words = append(words, word)
		}
		start = end
	}
	return words
}

// startsWord finds the K in "apiKey" and in "APIKey".
func startsWord(key string, at int) bool {
	if !ascii.IsUpper(key[at]) {
		return false
	}
	lowerCaseFollows := at+2 < len(key) && ascii.IsLower(key[at+1]) && ascii.IsLower(key[at+2])
	return ascii.IsLower(key[at-1]) || lowerCaseFollows
}

// hasCredentialSyllable lets most keys go without being split. Each stem and short word holds one of these.
func hasCredentialSyllable(key string) bool {
	const lowerCase = 0x20
	for at := 0; at+1 < len(key); at++ {
		syllable := [3]byte{key[at] | lowerCase, key[at+1] | lowerCase}
		if at+2 < len(key) {
			syllable[2] = key[at+2] | lowerCase
		}
		switch string(syllable[:]) {
		case "pas", "sec", "tok", "cre", "aut", "coo", "key", "psk", "bea", "sig", "sal", "pep", "hma", "sas", "pat", "ses":
			return true
		}
		if syllable[0] == 'p' && syllable[1] == 'w' {
			return true
		}
	}
	return false
}

// isSetting reports a value that is no credential even under a credential's key.
func isSetting(key, value string) bool {
	isCount := strings.EqualFold(key, "tokens") && len(value) < 7 && span(value, 0, ascii.IsDigit) == len(value)
	isKeyword := len(value) <= len("required") && slices.Contains(settings, strings.ToLower(value))
	return isCount || isKeyword || isPlaceholder(value)
}

// isPlaceholder spares ${NAME}, which stands for a credential and is none.
func isPlaceholder(s string) bool {
	return strings.HasPrefix(s, "${") && s[span(s, 2, isKeyChar):] == "}"
}

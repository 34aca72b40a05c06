package lastgood

// This file lists the header, cookie and baggage names that have a known class.
// Names are separated by white space, and a trailing * matches any suffix.

// Header names, in lower case.
var (
	// ignoredHeaders are not part of a key unless Vary names them.
	ignoredHeaders = newNameSet(
		// Tracing.
		`traceparent tracestate b3 x-b3-traceid x-b3-spanid x-b3-parentspanid x-b3-sampled x-b3-flags
		uber-trace-id x-amzn-trace-id x-cloud-trace-context grpc-trace-bin sentry-trace newrelic
		elastic-apm-traceparent x-ot-span-context ot-tracer-traceid ot-tracer-spanid ot-tracer-sampled
		x-datadog-trace-id x-datadog-parent-id x-datadog-sampling-priority x-datadog-origin x-datadog-tags
		x-dynatrace x-instana-t x-instana-s x-instana-l sw8`,
		// Request ids and timing.
		`x-request-id request-id x-correlation-id correlation-id x-trace-id x-request-start x-queue-start`,
		// Set for each request or hop by a CDN or load balancer.
		`via cdn-loop cf-ray cf-request-id x-amz-cf-id x-azure-ref x-azure-requestchain x-arr-log-id x-varnish
		x-timer fastly-ff fly-request-id fly-region akamai-origin-hop akamai-grn x-akamai-request-id
		x-vercel-id x-nf-request-id x-appengine-request-log-id cdn-requestid x-appgw-trace-id
		x-kong-request-id x-railway-request-id rndr-id`,
		// The client's connection.
		`x-client-port x-real-port cloudfront-viewer-tls`,
		// The page and the browser feature that made the request.
		`referer sec-fetch-*`,
		// Hop by hop.
		`connection proxy-connection keep-alive te trailer transfer-encoding upgrade http2-settings expect`,
		// Conditions, ranges and cache directives.
		`if-match if-none-match if-modified-since if-unmodified-since if-range range cache-control pragma priority`,
		// Deadlines and attempt counts.
		`grpc-timeout grpc-previous-rpc-attempts grpc-retry-pushback-ms connect-timeout-ms
		x-envoy-expected-rq-timeout-ms x-envoy-attempt-count`,
	)

	// transportHeaders are set by HTTP and gRPC libraries.
	transportHeaders = newNameSet(`user-agent x-user-agent accept accept-encoding content-length content-type date
		grpc-accept-encoding grpc-encoding`)

	// genericHeaders are sent by every browser or proxy.
	genericHeaders = newNameSet(
		`host :authority accept-language accept-charset origin dnt sec-gpc sec-purpose purpose
		upgrade-insecure-requests save-data x-requested-with x-grpc-web alt-used early-data`,
		`forwarded x-forwarded-for x-forwarded-host x-forwarded-proto x-forwarded-port x-forwarded-scheme
		x-forwarded-server x-forwarded-prefix x-forwarded-ssl x-forwarded-uri x-forwarded-method
		x-original-forwarded-for x-original-uri x-original-url x-real-ip x-client-ip x-scheme true-client-ip
		cf-connecting-ip cf-visitor fastly-client-ip fly-client-ip max-forwards`,
	)

	// genericHeaderFamilies are generic unless the rest of the name is sensitive.
	genericHeaderFamilies = newNameSet(`sec-ch-* x-envoy-* cloudfront-* cf-ip* x-appengine-*`)

	// occasionalHeaders differ between the requests of one anonymous caller.
	occasionalHeaders = newNameSet(`origin accept accept-encoding content-length content-type date purpose
		sec-purpose upgrade-insecure-requests x-requested-with early-data`)
)

// Parts of the lower-case name of any other header.
var (
	// sensitiveSubstrings and sensitiveWords prevent sharing. A false positive
	// costs a cache miss, so they match broadly.
	sensitiveSubstrings = []string{
		"auth", "cookie", "key", "token", "secret", "sess", "sign", "user", "cred", "passw", "passphrase",
		"jwt", "bearer", "cert", "hmac", "oidc", "saml", "assertion", "ticket", "csrf", "xsrf", "login",
		"identity", "principal", "subject", "account", "tenant", "customer", "member", "email",
		"client-id", "clientid", "caller", "consumer",
	}
	sensitiveWords = newNameSet(`sig sid uid otp pass pwd pin dpop role roles org ssl
		access passcode license licence invite invitation`)

	// credentialSuffixes make a sensitive header a credential if its last word,
	// not counting qualifierWords, ends in one. A false positive could give two
	// callers one entry, so X-User-Id matches, and X-User-Locale and X-Tenant do not.
	credentialSuffixes = []string{
		"authorization", "authentication", "auth", "token", "key", "secret", "session", "sessionid", "sid",
		"signature", "sig", "hmac", "jwt", "bearer", "assertion", "ticket", "oidc", "saml", "dpop", "cookie",
		"password", "passwd", "passphrase", "pass", "pwd", "credential", "credentials", "cert", "certificate",
		"user", "userid", "username", "userinfo", "uid", "email", "login", "identity", "principal", "subject",
		"caller", "consumer", "customer", "account", "member",
	}
	qualifierWords = newNameSet(`id uuid guid name data info bin 1 256 512`)
	// nonCredentialWords indicate a key or token that many callers have in common, or
	// that belongs to one request.
	nonCredentialWords = newNameSet(`idempotency websocket cache routing partition shard page pagination
		continuation csrf xsrf tenant org project app application public publishable feature experiment`)
)

// Cookie names. Every other cookie prevents sharing.
var (
	// trackingCookies are neither credentials nor part of a private key. Case matters.
	trackingCookies = newNameSet(
		// Analytics and advertising.
		`_ga _ga_* _gid _gat _gat_* _gac_* _gcl_* _dc_gtm_* __utm* __gads __gpi __eoi FPID FPLC FPAU _fbp _fbc
		_hj* _clck _clsk _uetsid _uetvid _pk_id* _pk_ses* _pk_ref* ajs_anonymous_id ajs_user_id ajs_group_id
		AMP_* amplitude_id* __hstc __hssc __hssrc hubspotutk _mkto_trk AMCV_* AMCVS_* s_cc s_sq s_fid s_vi
		_ttp _tt_enable_cookie _pin_unauth _rdt_uuid _scid _sctr li_fat_id _ym_* Hm_lvt_* Hm_lpvt_* _dd_s
		_sp_id.* _sp_ses.* _hp2_* ph_phc_* ai_user ai_session`,
		// Load-balancer affinity and CDN bot scoring. Several change with each response.
		`AWSALB AWSALBCORS AWSALBTG AWSALBTGCORS AWSALBAPP-* AWSELB AWSELBCORS GCLB GCILB ARRAffinity
		ARRAffinitySameSite ApplicationGatewayAffinity ApplicationGatewayAffinityCORS ASLBSA ASLBSACORS
		BIGipServer* INGRESSCOOKIE SERVERID ROUTEID __cflb __cf_bm _cfuvid ak_bmsc bm_sv bm_sz _abck`,
	)

	// consentCookies are not credentials, and are in a key only under Vary: Cookie.
	consentCookies = newNameSet(`OptanonConsent OptanonAlertBoxClosed CookieConsent cookieconsent_status cookie_consent cookieyes-consent
		cookielawinfo-* viewed_cookie_policy euconsent euconsent-v2 eupubconsent-v2 usprivacy didomi_token
		_iub_cs-* cmplz_* notice_preferences notice_gdpr_prefs notice_behavior FCCDCF FCNEC`)

	// preferenceCookies separate private entries, but do not identify a caller.
	// The names are in lower case, and match in any case.
	preferenceCookies = newNameSet(`lang language locale hl i18n i18next i18n_redirected next_locale django_language
		pll_language wp-wpml_current_language .aspnetcore.culture googtrans preferred_language user_locale
		theme color_mode color-mode color_scheme color-scheme dark_mode darkmode font_size layout sidebar_state
		currency cart_currency country region localization timezone time_zone tz units wordpress_test_cookie`)
)

// tracingBaggage lists the members of the baggage header that are not part of a key.
var tracingBaggage = newNameSet(`sentry-trace_id sentry-public_key sentry-sample_rate sentry-sample_rand
	sentry-sampled sentry-release sentry-environment sentry-transaction sentry-replay_id sentry-org_id
	sentry-user_segment traceparent tracestate trace_id trace-id span_id span-id request_id request-id
	correlation_id correlation-id`)

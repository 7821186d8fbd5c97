"""The subjects of three fictional people's conversations with their agent."""

from typing import NamedTuple


class Subject(NamedTuple):
    """A project with its comma-separated `tools` and `concepts`, in descending order of frequency.

    An entry `name=alias` is one entity that the extractor sometimes stores under `alias`, which
    may have the form `Collection/name`. `people` is separated by spaces.
    """

    people: str
    project: str
    tools: str
    concepts: str


# fmt: off
SUBJECTS = (
    Subject("Ada", "auth service", "Go=Golang, gRPC, Redis, Docker, Keycloak, pprof, protobuf",
            "OAuth, single sign-on=SSO, token refresh, rate limiting, passkeys, session expiry, "
            "password hashing, goroutines, audit log, HTTP 401, HTTP 403"),
    Subject("Ada Ben", "billing API", "Stripe, PostgreSQL=Postgres, webhooks=webhook, Redis, Xero",
            "idempotency, refunds=refund, value added tax=VAT, subscriptions, proration, dunning, "
            "currency rounding, chargebacks, invoice numbering, double-entry ledger, free trials"),
    Subject("Ada", "production cluster", "Kubernetes=k8s, Helm, Terraform, Docker, Prometheus, "
            "Grafana, Argo CD=ArgoCD", "autoscaling=auto-scaling, alert fatigue, canary release, "
            "postmortems, error budget, rollback, on-call rota, node pools, ingress, cloud costs"),
    Subject("Ada", "sourdough baking", "Dutch oven, banneton, kitchen scale, rye flour, lame",
            "hydration, bulk fermentation, starter feeding, gluten, autolyse=autolysis, open crumb,"
            " oven spring, cold proof, temperature control, scoring, stretch and fold"),
    Subject("Ada", "marathon training", "Garmin=Garmin watch, Strava, foam roller, carbon shoes",
            "tempo runs=tempo run, heart rate zones, tapering, shin splints, carb loading, cadence,"
            " VO2 max=VO2max, negative split, hill repeats, rest days, sleep quality"),
    Subject("Ada Cleo", "Japan trip", "Japan Rail Pass=JR Pass, Anki, Suica card, offline maps",
            "Kyoto, ryokan, onsen=Tools/onsen, autumn leaves, travel budget, Osaka street food, "
            "bullet train, temple stay, luggage forwarding, jet lag, street photography"),
    Subject("Ben", "data warehouse", "dbt, Snowflake, Airflow=Apache Airflow, Python, PostgreSQL, "
            "Fivetran, Looker", "star schema, incremental models, backfills=backfill, data lineage,"
            " slowly changing dimensions=SCD, freshness checks, cloud costs, partitioning"),
    Subject("Ben", "event pipeline", "Kafka=Apache Kafka, Flink, Avro, Debezium, Docker, Grafana",
            "consumer lag, change data capture=CDC, exactly-once delivery, schema registry, "
            "watermarks, dead letter queue, back pressure=backpressure, replay, log compaction"),
    Subject("Ben", "churn model", "Python, scikit-learn=sklearn, XGBoost, Jupyter=Jupyter Notebook,"
            " MLflow, Snowflake", "feature engineering, class imbalance, overfitting, calibration, "
            "cross-validation, target leakage, SHAP values, retention cohorts, model drift"),
    Subject("Ben", "home automation", "Home Assistant=HomeAssistant, Zigbee, MQTT, Raspberry Pi 4, "
            "Raspberry Pi 5, Node-RED=Concepts/Node-RED, Docker, Grafana", "presence detection, "
            "mesh network, energy use, smart heating, door sensors, temperature control"),
    Subject("Ben", "vegetable garden", "raised beds=raised bed, drip irrigation, cold frame, hoe",
            "compost, tomato blight, crop rotation, slugs, seedlings, mulching=mulch, soil acidity,"
            " last frost, companion planting, seed saving, pollinators"),
    Subject("Ben", "jazz piano", "metronome, iReal Pro, Real Book, Anki, sustain pedal",
            "chord voicings=chord voicing, walking bass, ear training, tritone substitution, "
            "blues scale, swing feel, sight reading=sightreading, comping, transcribing solos"),
    Subject("Cleo Ada", "customer portal", "React=ReactJS, TypeScript, Vite, Figma, Stripe, "
            "Playwright, Next.js=NextJS", "accessibility=a11y, dark mode, form validation, "
            "bundle size, design tokens, server-side rendering=SSR, localisation, flaky tests"),
    Subject("Cleo", "mobile app", "React Native, Expo, TypeScript, Figma, TestFlight, Firebase",
            "push notifications=push notification, offline sync, store review, deep links, iOS 17, "
            "iOS 18, crash reports, battery drain, in-app purchases, onboarding flow"),
    Subject("Cleo", "support chatbot", "GPT-4, GPT-4o, LangChain, pgvector, Python, Redis, Zendesk",
            "retrieval augmented generation=RAG, embeddings=Tools/embeddings, hallucinations, "
            "prompt injection, chunking, evaluation set, token limits, human handover"),
    Subject("Cleo", "wildlife photography", "Lightroom=Adobe Lightroom, telephoto lens, tripod, "
            "camera trap", "golden hour, RAW files=RAW file, autofocus tracking, kingfishers, "
            "shutter speed, composition, bird hides, image noise, street photography"),
    Subject("Cleo", "kitchen renovation", "SketchUp, IKEA planner, induction hob, laser level",
            "worktops=worktop, contractor quotes, tiling, plumbing, cabinet fronts, task lighting, "
            "building permit, underfloor heating=under-floor heating, extractor fan, damp wall"),
    Subject("Cleo", "puppy training", "clicker, crate, long lead, treat pouch, puzzle feeder",
            "loose-lead walking, separation anxiety, socialisation=socialization, teething, "
            "house training, vaccinations=vaccination, barking, sleep quality, dog school"),
)
# fmt: on

# Similar names that denote different entities.
SIMILAR_NAME_PAIRS = (
    ("GPT-4", "GPT-4o"),
    ("React", "React Native"),
    ("Raspberry Pi 4", "Raspberry Pi 5"),
    ("iOS 17", "iOS 18"),
    ("HTTP 401", "HTTP 403"),
)

# By project, the day of a growing subject's first mention.
GROWTH_START_DAYS = {"support chatbot": 40, "Japan trip": 55, "puppy training": 65}
# By project, the last day on which an abandoned subject can be mentioned.
LAST_MENTION_DAYS = {"churn model": 35, "kitchen renovation": 50, "marathon training": 60}

# These are mentioned in every subject and belong to none.
GENERIC_TOOLS = "Google Docs, Slack, YouTube, Notion, ChatGPT, spreadsheet, calendar, Reddit"
# The name of an incidental concept is an occasion followed by an event.
OCCASIONS = "Monday, Friday, weekend, morning, evening, holiday, birthday, family, office, winter"
EVENTS = (
    "deadline, headache, lunch, phone call, train delay, parcel, podcast, errand, visit, storm, "
    "power cut, party, queue, nap, quiz, traffic"
)

# By relation, the comma-separated values of `context_nuance`. `{}` is the subject's project.
CONTEXT_TEMPLATES = {
    "WORKS_ON": "is making progress on it, spends most evenings on it, is planning its next step",
    "USES": "relies on it for the {}, is trying it for the {}, switched to it recently",
    "STRUGGLES_WITH": "keeps getting it wrong, is stuck on it in the {}, finds it confusing",
    "EXPRESSED_INTEREST": "wants to learn more about it, asked how it works, read an article on it",
    "RELATES_TO": "is needed for, was compared with, caused a problem with, is affected by, "
    "should be settled before, came up while discussing",
}

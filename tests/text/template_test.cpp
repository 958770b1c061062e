#include "text/tiny_tokenizers.hpp"

namespace ferry::testing {
namespace {

std::string rendered(const std::string& source) {
  return with_template(source).render_chat({{"system", " Be é. "}, {"user", "a</think>b"}});
}

struct Case {
  std::string source, text;
};

void expect_all(std::initializer_list<Case> cases) {
  for (const auto& [source, text] : cases) EXPECT_EQ(rendered(source), text) << source;
}

void expect_faults(std::initializer_list<Case> cases) {
  for (const Case& row : cases) {
    EXPECT_THAT([&] { rendered(row.source); }, fails_with(row.text)) << row.source.substr(0, 80);
  }
}

TEST(Templates, ControlWhitespace) {
  expect_all({
      {"a\n  {% if true %}\n  b\n  {% endif %}\nc\n", "a\n  b\nc"},
      {"a {% if true %} b{% endif %}\n\nc", "a  b\nc"},
      {"  {{ 1 }}\n{{ 2 }}\r\n\r\n", "  1\n2\n"},
      {"a \n {{- 1 -}} \n b {%- if true -%} c {%- endif %}", "a1bc"},
      {"a\n  {%+ if true +%}\nb{% endif %}", "a\n  \nb"},
      {"a\n  {# {{ x #}\nb {#- y -#} c", "a\nbc"},
      {"{ {{ '}}' }} {{ {'a': {'b': 1}}.a.b }} }", "{ }} 1 }"},
  });
}

TEST(Templates, EvaluateAsPythonDoes) {
  expect_all({
      {"{{ 1 + 2 * 3 }} {{ -7 // 2 }} {{ -7 % 3 }} {{ 4 / 2 }} {{ 1.5e1 - 1 }}", "7 -4 2 2.0 14.0"},
      {"{{ 'a' ~ 1 ~ none ~ x }} {{ 'ab' * 2 }} {{ [1] + [2] }} {{ 'a' 'b' }}",
       "a1None abab [1, 2] ab"},
      {R"({{ '\t\x41\u00e9\101\q\'' }})", "\tAéA\\q'"},
      {"{{ 0 or 'a' }} {{ 1 and [] }} {{ not 1 == 2 }} {{ false and x.y }}", "a [] True False"},
      {"{{ 'a' if x else 'b' }}{{ 'c' if x }} {{ 1 <= 1.0 }} {{ 'b' > 'a' }}", "b True True"},
      {"{{ 'b' in 'abc' }} {{ 3 not in [3] }} {{ 'role' in messages[0] }}", "True False True"},
      {"{{ 'héllo'[1] }} {{ 'héllo'[-4:-1] }} {{ 'héllo'[::-2] }} {{ [1, 2, 3][9:] }}",
       "é éll olh []"},
      {"{{ messages[-1]['role'] }} {{ messages.0.role }} {{ messages[2] is defined }}",
       "user system False"},
      {R"({{ {'a': (1,), 2: [none, "it's\n"]} }})", R"({'a': (1,), 2: [None, "it's\n"]})"},
      {"{{ tools is none }} {{ 4 is divisibleby 2 }} {{ 3 is not odd }} {{ '' is string }}",
       "True True False True"},
      {"{{ strftime_now is defined }} {{ strftime_now('%Y') | int > 2000 }}", "True True"},
  });
}

TEST(Templates, HaveJinjasStatementsAndScopes) {
  expect_all({
      {"{% for m in messages %}{{ loop.index }}{{ loop.revindex0 }}{{ loop.last }}{% endfor %}",
       "11False20True"},
      {"{% for i in range(6) if i is odd %}{{ loop.previtem }}{{ loop.length }},{% endfor %}",
       "3,13,33,"},
      {"{% for k, v in {'a': 1}.items() %}{{ k }}{{ v }}{% endfor %}{% for x in [] %}{% else %}!{% "
       "endfor %}",
       "a1!"},
      {"{% for i in range(9, 0, -2) %}{% if i == 7 %}{% continue %}{% elif i == 3 %}{% break %}{% "
       "endif %}{{ i }}{% endfor %}",
       "95"},
      {"{% set n = 0 %}{% for i in 'ab' %}{% set n = n + 1 %}{{ n }}{% endfor %}{{ n }}", "110"},
      {"{% set s = namespace(n=0) %}{% for i in 'ab' %}{% set s.n = s.n + 1 %}{% endfor %}{{ s.n "
       "}}",
       "2"},
      {"{% if true %}{% set a, b = 1, 2 %}{% endif %}{% set c %}<{{ b }}>{% endset %}{{ c * 2 }}",
       "<2><2>"},
      {"{% macro f(n, end='!') %}{{ n ~ f(n - 1, end=end) if n else end }}{% endmacro %}{{ f(3) }}",
       "321!"},
      {"{% generation %}a{% endgeneration %}", "a"},
  });
}

TEST(Templates, HaveFiltersAndMethods) {
  expect_all({
      {"{{ messages[0].content | trim }}|{{ messages[0].content | length }}", "Be é.|7"},
      {"{{ 'a-b c' | title }} {{ 'é' | upper }} {{ 'aB' | capitalize }} {{ 'a.b'.title() }}",
       "A-B C É Ab A.B"},
      {"{{ x | default('a') }}{{ '' | default('b', true) }}{{ none | default('c') }}", "abNone"},
      {"{{ messages | selectattr('role', 'equalto', 'user') | map(attribute='role') | join(',') }}",
       "user"},
      {"{{ [0, 1, 2] | reject | list }} {{ ['a'] | map('upper') | first }} {{ 'ab' | reverse }}",
       "[0] A ba"},
      {"{{ ['b', 'A', 'a'] | sort | unique | list }} {{ {'b': 1, 'a': 2} | dictsort | last }}",
       "['A', 'b'] ('b', 1)"},
      {R"({{ {'a': [1, none], 'é': '"\n<'} | tojson }})", R"({"a": [1, null], "é": "\"\n<"})"},
      {"{{ {'b': [], 'a': [true]} | tojson(indent=1, sort_keys=true) }}",
       "{\n \"a\": [\n  true\n ],\n \"b\": []\n}"},
      {"{{ ['😀', 1] | tojson(ensure_ascii=true, separators=(',', ':')) }}",
       R"(["\ud83d\ude00",1])"},
      {R"({{ 'a\n\nb' | indent(2) }} {{ ' 12 ' | int + 1 }} {{ 'x' | int }})", "a\n\n  b 13 0"},
      {"{{ messages[1].content.split('</think>')[-1] }} {{ ' a  b c '.split(none, 1) }}",
       "b ['a', 'b c ']"},
      {"{{ 'xxaxx'.lstrip('x') }} {{ 'aaa'.replace('a', 'b', 2) }} {{ 'aé'.replace('', '-') }}",
       "axx bba -a-é-"},
      {"{{ 'ab'.startswith(('x', 'a')) }} {{ 'éb'.find('b') }} {{ '-'.join('ab') }}", "True 1 a-b"},
      {"{{ messages[0].get('name') }} {{ messages[0].get('name', 1) }}", "None 1"},
  });
}

TEST(Templates, NameTheLineAndWhatIsWrong) {
  expect_faults({
      {"a\n{% include 'x' %}",
       "chat_template.jinja, line 2 of the chat template: ferry does not implement the tag "
       "\"include\""},
      {"\n\n{{ 'a' | wordwrap }}",
       "line 3 of the chat template: ferry does not implement the filter \"wordwrap\""},
      {"{{ 'a'.zfill(3) }}", "the string method \"zfill\""},
      {"{{ [].append(1) }}", "the method \"append\""},
      {"{{ 1 is escaped }}", "the test \"escaped\""},
      {"{{ lipsum() }}", "the function \"lipsum\""},
      {"{{ 1 < 2 < 3 }}", "chained comparison"},
      {"{{ 'a' | tojson(colour=1) }}", "does not take the argument \"colour\""},
      {"{{ absent.x }}", "the undefined \"absent\""},
      {"{{ 'a' + 1 }}", "cannot take a string and an integer"},
      {"{{ 1 // 0 }}", "divides by zero"},
      {"{{ 9223372036854775807 + 1 }}", "past 64 bits"},
      {"{% if true %}", "ends before \"endif\""},
      {"{% break %}", "does not belong here"},
      {"{{ 'a }}", "string is not closed"},
      {"{{ 1 1 }}", "expected the end of the tag"},
  });
  EXPECT_THAT([] { rendered("{{ raise_exception('Roles must alternate') }}"); },
              fails_with<Error>("refuses these messages: Roles must alternate"));
}

TEST(Templates, AreStoppedBeforeTheyRunAway) {
  const auto turns = [](const std::string& start, const std::string& next) {
    return "{% set s = namespace(x=" + start + ") %}{% for i in range(60) %}{% set s.x = " + next +
           " %}{% endfor %}";
  };
  expect_faults({
      {"{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}",
       "loops or grows"},
      {"{{ range(9223372036854775807) }}", "more than 100000"},
      {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recurses"},
      {"{% macro f(n) %}{{ f(n - 1) ~ f(n - 1) if n }}{% endmacro %}{{ f(40) }}", "loops or grows"},
      {"{{ 'ab' * 9223372036854775807 }}", "loops or grows"},
      {"{{ [1] | tojson(indent=99999999999) }}", "loops or grows"},
      {turns("'a'", "s.x ~ s.x"), "loops or grows"},
      {turns("'aa'", "s.x.replace('a', s.x)"), "loops or grows"},
      {turns("1", "[s.x, s.x]") + "{{ s.x }}", "loops or grows"},
      {turns("1", "[s.x, s.x]") + "{{ s.x == s.x }}", "loops or grows"},
      {turns("1", "[[s.x]]"), "nests values"},
      {"{{" + repeated("(", 100'000) + "}}", "too deeply"},
      {"{{" + repeated("not ", 100'000) + "}}", "too deeply"},
      {"{{ 1" + repeated("+1", 100'000) + "}}", "too long"},
      {repeated("{% if 1 %}", 10'000), "too deeply"},
  });
}

}  // namespace
}  // namespace ferry::testing

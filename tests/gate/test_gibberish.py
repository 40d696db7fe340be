import random

import pytest

from preflight.grade.gibberish import gibberish
from preflight.prompts.plant import Needles
from preflight.wire.reply import Reply, ToolCall

QUESTION = Needles({"lamps": "723089"}).prompt("")
ASKED = {"messages": [{"role": "user", "content": QUESTION}]}
SALAD = " ".join(f"transit{n}<>(999999ophage{n} diseñador{n} reorder_{n}" for n in range(40))
PREAMBLE = "Let me take this one step at a time, and read what I was given with some care. " * 8
GERMAN = """Zuerst lese ich die Anfrage in Ruhe durch. Jemand hat mir einen kurzen Text gegeben, und
darin steht etwas über eine Lieferung von Lampen. Gefragt wird nach einer Angabe, die im Text
vorkommt. Ich soll nur diese Angabe nennen und sonst nichts. Es wäre falsch, eine Begrüßung oder
eine Erklärung hinzuzufügen, denn vermutlich liest ein Programm meine Antwort. Also suche ich die
Stelle, an der die Lampen erwähnt werden, und prüfe jede Ziffer einzeln. Manchmal gibt es mehrere
Angaben, die sich ähneln, und dann muss man genau hinsehen. Hier scheint es aber nur eine zu geben.
Trotzdem gehe ich den Satz noch einmal durch, damit mir kein Fehler unterläuft. Danach überlege ich,
ob ein Punkt am Ende stören könnte. Wahrscheinlich lasse ich ihn besser weg. Auch Anführungszeichen
sind unnötig. Wenn alles stimmt, schreibe ich die Ziffern in derselben Reihenfolge auf, in der sie
im Text stehen. Mehr verlangt niemand von mir, und so halte ich mich kurz. Jetzt bin ich sicher
genug, um zu antworten, und beende meine Überlegung."""
RUSSIAN = """Сначала внимательно прочитаю запрос. Мне дали короткий текст, и в нём сказано о
поставке ламп. Спрашивают о значении, которое встречается в тексте. Нужно назвать только это
значение и ничего больше. Было бы неправильно добавлять приветствие или пояснение, потому что
ответ, вероятно, читает программа. Поэтому найду место, где упомянуты лампы, и проверю каждую цифру
отдельно. Иногда бывает несколько похожих значений, и тогда надо смотреть внимательнее. Здесь,
кажется, есть только одно. Всё же перечитаю предложение ещё раз, чтобы не ошибиться. Затем подумаю,
не помешает ли точка в конце. Наверное, лучше её не ставить. Кавычки тоже не нужны. Если всё верно,
запишу цифры в том же порядке, в каком они стоят в тексте. Большего от меня никто не требует, так
что буду краток. Теперь можно подвести итог: вопрос простой, данные есть, противоречий не видно.
Осталось только аккуратно выписать ответ и убедиться, что перед ним нет лишних пробелов. На этом
рассуждение закончено, перехожу к самому ответу."""


@pytest.mark.parametrize(
    "reply",
    [
        {"content": SALAD},
        {"reasoning": SALAD},
        {"reasoning": SALAD, "content": "723089"},
        {"reasoning": "They want the order number. " + SALAD},
        {"content": "723089 " + SALAD},
        {"content": "".join(map(chr, random.Random(1).sample(range(0x4E00, 0x9FFF), 400)))},
        {"content": '{"order_number": "' + SALAD},
        {"calls": [ToolCall(name="find_order", raw_arguments='{"order_id": "' + SALAD)]},
    ],
)
def test_salad_is_found_wherever_it_is_written(reply):
    assert [problem.code for problem in gibberish(Reply(ASKED, **reply))] == ["gibberish"]


@pytest.mark.parametrize(
    "reply",
    [
        {"content": "I can't help with that."},
        {"content": "".join(f"The baker {n} is at the market with the mayor. " for n in range(20))},
        {"content": "!" * 500},
        {"content": "Happy to help with your Order! " + PREAMBLE},
        {"reasoning": PREAMBLE + "They want the number. " + PREAMBLE},
        {"reasoning": "用户问的是灯的订单号723089。" + "我应该只回答这个。" * 200},
        {"reasoning": GERMAN},
        {"reasoning": RUSSIAN},
        {"reasoning": PREAMBLE * 2, "content": "723089"},
    ],
)
def test_a_short_fluent_foreign_or_looping_reply_is_not_gibberish(reply):
    assert [*gibberish(Reply(ASKED, **reply))] == []


def test_another_question_may_have_any_answer():
    asked = {"messages": [{"role": "user", "content": "List forty identifiers."}]}
    assert [*gibberish(Reply(asked, content=SALAD))] == []
